"""Where disposable results are kept between runs."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import sys
import time
from pathlib import Path

_UNUSED_SECONDS = 30 * 86400
_DIGEST = re.compile(r"[0-9a-f]{16}")


def cache_dir() -> Path:
    """The user's cache, never the install, which may be read-only. It may not exist yet."""
    chosen = os.environ.get("REGISTRATION_ROS_CACHE")
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "registration_ros"


@functools.cache
def mark_used(folder: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(folder)


@functools.cache
def drop_old_kernels(current: Path, place: str, module: str) -> None:
    """Kernels lie in kernels/DIGEST/PLACE/MODULE.*, where PLACE stands for the folder of their source.

    A module's earlier digests go at once. Those of other installs and other Pythons go when they are long unused.
    """
    earlier = f"{place}/{module}.*.py{sys.version_info.major}{sys.version_info.minor}.*"
    for folder in current.parent.glob("*"):
        if folder == current or not _DIGEST.fullmatch(folder.name):
            continue
        with contextlib.suppress(OSError):  # another process may be at the same work, or still need the folder
            if folder.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(folder)
            elif entries := list(folder.glob(earlier)):
                for entry in entries:
                    entry.unlink()
                (folder / place).rmdir()
                folder.rmdir()
