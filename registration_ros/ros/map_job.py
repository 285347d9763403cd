"""A process that turns the drive in a map's folder into that map. It outlives the node, and can be run again."""

from __future__ import annotations

import fcntl
import sys
from pathlib import Path

DRIVE = "unfinished.pickle"  # there until the map is


def main() -> int:
    from registration_ros.ros import map_process

    folder, status = Path(sys.argv[1]), 0
    try:
        sys.stdin = (folder / DRIVE).open()
    except FileNotFoundError:  # another has just finished it
        return 0
    fcntl.flock(sys.stdin, fcntl.LOCK_EX)
    if (folder / DRIVE).exists() and not (folder / "map.pcd").exists():
        status = map_process.main()
    if (folder / "map.pcd").exists():
        (folder / DRIVE).unlink(missing_ok=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
