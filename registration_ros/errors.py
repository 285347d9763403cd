"""The error that users are meant to read."""


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""
