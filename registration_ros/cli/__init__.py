"""Arguments, progress and exit status. Everything else is imported only when a command runs."""
