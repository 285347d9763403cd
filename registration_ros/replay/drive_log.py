"""A drive's estimates, kept on disk until the loops are closed and their poses are final."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path

from registration_ros.io.atomic import atomic_write
from registration_ros.localization.estimate import Estimate, State
from registration_ros.mapping.graph import Corrections
from registration_ros.mapping.mapper import Mapper


class DriveLog:
    def __init__(self, path: Path, estimates: Iterable[tuple[Estimate, float]], mapper: Mapper) -> None:
        """Runs the drive to its end."""
        self._path, self._pieces = path, 0
        self.last_reason = ""
        self._unmapped = 0  # scans since the last trusted one
        with atomic_write(path) as file:
            for estimate, ms in estimates:
                tracked = mapper.tracked.popleft() if estimate.state.trusted else None
                self.last_reason = estimate.reason or self.last_reason
                self._unmapped = 0 if tracked else self._unmapped + (estimate.state is not State.WAITING)
                brief = estimate._replace(T_map_base=None, T_odom_base=None, covariance=None, twist=None, points=None)
                pickle.dump((brief, ms, tracked), file)
        self._pieces = mapper.pieces

    @property
    def notes(self) -> list[str]:
        """What of the drive is not in the map."""
        notes = []
        if self._unmapped:
            notes.append(
                f"tracking was lost {self._unmapped} scans before the end and not found again, so the map holds the "
                f"drive only until then ({self.last_reason})"
            )
        if self._pieces > 1:
            notes.append(
                f"the clock jumps, which cuts the drive into {self._pieces} pieces, and the map holds the largest; "
                "choose another with --start and --duration"
            )
        return notes

    def corrected(self, corrections: Corrections, piece: int) -> Iterator[tuple[Estimate, float]]:
        """The estimates in the finished map's frame. Uses the log up."""
        with self._path.open("rb") as file, contextlib.suppress(EOFError):
            while True:
                estimate, ms, tracked = pickle.load(file)
                if tracked and tracked.piece == piece:
                    estimate = estimate._replace(T_map_base=corrections.pose(tracked.travelled, tracked.T_drive_base))
                elif tracked:
                    estimate = estimate._replace(state=State.LOST, reason="in another piece of the drive")
                yield estimate, ms
        self._path.unlink()
