"""Where disposable results are kept between runs."""

from __future__ import annotations

import os
from pathlib import Path


def cache_dir() -> Path:
    """The user's cache, never the install, which may be read-only. It may not exist yet."""
    chosen = os.environ.get("REGISTRATION_ROS_CACHE")
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "registration_ros"
