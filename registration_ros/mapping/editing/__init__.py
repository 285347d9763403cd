"""Moving, levelling, scaling and cutting a finished map, with its cloud and its grid in one frame."""
