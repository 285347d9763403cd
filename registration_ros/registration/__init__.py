"""Methods that align one cloud with another."""
