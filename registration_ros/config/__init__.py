"""Every setting, defined once: type, default, limits and help."""
