"""Where the node keeps what it writes."""

from __future__ import annotations

import os
import time
from pathlib import Path


def ros_home() -> Path:
    return Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser().absolute()


def dated(parent: Path, suffix: str = "") -> Path:
    """A name in `parent` that is not taken."""
    name = time.strftime("%Y-%m-%d_%H-%M-%S") + suffix
    folder, repeats = parent / name, 1
    while os.path.lexists(folder):
        repeats += 1
        folder = parent / f"{name}_{repeats}"
    return folder
