"""From messages to poses. Every decision is made here, on message stamps."""
