"""A simulated drive through the real node."""
