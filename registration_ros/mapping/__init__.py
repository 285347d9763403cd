"""From a drive to a map."""
