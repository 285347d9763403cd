"""The estimates of some drives, kept on disk until the loops are closed and their poses are final."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from registration_ros.io.atomic import atomic_write
from registration_ros.localization.estimate import Estimate, State
from registration_ros.mapping.mapper import Mapper, Tracked
from registration_ros.mapping.site_map import Atlas

_BATCH = 256  # scans that are written at once
_STRAY = "the scan could not be joined to those before or after it"


class Leg(NamedTuple):
    """One bag's share of the log."""

    name: str
    end: int  # the number of scans until its end
    submaps: set[int]


class DriveLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.legs: list[Leg] = []
        self.last_reason = ""

    def follow(self, name: str, estimates: Iterable[tuple[Estimate, float]], mapper: Mapper) -> None:
        """Runs a drive to its end."""
        count, submaps = self.legs[-1].end if self.legs else 0, set()
        with atomic_write(self._path(len(self.legs))) as file:
            batch = []
            for estimate, ms in estimates:
                tracked = None
                if mapper.tracked and mapper.tracked[0].stamp_ns == estimate.stamp_ns:
                    submaps.add((tracked := mapper.tracked.popleft()).submap)
                self.last_reason, count = estimate.reason or self.last_reason, count + 1
                brief = estimate._replace(T_map_base=None, T_odom_base=None, covariance=None, twist=None, points=None)
                batch.append((brief, ms, tracked))
                if len(batch) == _BATCH:
                    pickle.dump(batch, file)
                    batch.clear()
            pickle.dump(batch, file)
        self.legs.append(Leg(name, count, submaps))

    def corrected(self, atlas: Atlas) -> Iterator[tuple[Estimate, float]]:
        """The estimates in the frame of the site's map. A scan is trusted if it is in that map."""
        site, *pieces = atlas.maps
        for estimate, ms, at in self._rows():
            if at and at.submap in site.corrections:
                state, reason = estimate[1:3] if estimate.state.trusted else (State.TRACKING, "")
                T = site.corrections.pose(at.submap, at.travelled, at.T_odometer_base)
                estimate = estimate._replace(state=state, reason=reason, T_map_base=T, **at.figures)
            elif at:
                names = [f"in {piece.name}.pcd" for piece in pieces if at.submap in piece.corrections]
                state, reason = (State.LOST, names[0]) if names else (State.WAITING, _STRAY)
                estimate = estimate._replace(state=state, reason=reason)
            yield estimate, ms

    def _rows(self) -> Iterator[tuple[Estimate, float, Tracked | None]]:
        for leg in range(len(self.legs)):
            with self._path(leg).open("rb") as file, contextlib.suppress(EOFError):
                while True:
                    yield from pickle.load(file)

    def close(self) -> None:
        for leg in range(len(self.legs)):
            self._path(leg).unlink()

    def _path(self, leg: int) -> Path:
        return self._folder / f"estimates_{leg}"
