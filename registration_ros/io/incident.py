"""What an incident's folder holds beside its bag, and how many such folders are kept."""

from __future__ import annotations

import contextlib
import datetime
import math
import re
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from registration_ros.io.bag_writer import METADATA, STORAGE

FORMAT = 1
FACTS, SETTINGS = "incident.json", "settings.yaml"
_OWN_FOLDER = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d.*")
_OWN_FILE = re.compile("|".join([*map(re.escape, (FACTS, SETTINGS, METADATA, STORAGE)), r"grid_\w+\.(pgm|yaml)"]))
_ABANDONED_SECONDS = 600.0


class Stop(NamedTuple):
    stamp_ns: int
    state: str
    cause: str
    place: tuple[float, ...]  # x, y and yaw of the last trusted pose
    pose_ns: int  # its stamp, which is by the sensor's clock

    @property
    def time(self) -> str:
        moment = datetime.datetime.fromtimestamp(self.stamp_ns / 1e9).astimezone()
        return moment.isoformat(" ", "milliseconds")

    def __str__(self) -> str:
        x, y, yaw = self.place
        return f"{self.time}, at x {x:.2f} y {y:.2f} heading {math.degrees(yaw):.0f}°, {self.state}: {self.cause}"


def draft_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.part")


def make_room(parent: Path, room: float) -> None:
    """Deletes the oldest incidents beyond so many bytes. One that was renamed or added to is the user's, and stays."""
    for folder in sorted(parent.iterdir(), key=_written, reverse=True):
        with contextlib.suppress(OSError):  # not a folder, or another node has just deleted it
            is_draft = folder == draft_of(parent / folder.name[1:].removesuffix(".part"))
            files = list(folder.iterdir())
            if not _OWN_FOLDER.fullmatch(folder.name[is_draft:]) or folder.is_symlink():
                continue
            if is_draft and time.time() - _written(folder) > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
            elif folder / FACTS in files and all(_OWN_FILE.fullmatch(file.name) for file in files):
                room -= sum(file.stat().st_size for file in files)
                if room < 0 and not is_draft:
                    shutil.rmtree(folder)


def _written(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except OSError:
        return 0.0
