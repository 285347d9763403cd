"""The scans that a map is made from, packed small."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.plane_model import RANGE
from registration_ros.fitting.surface_icp import deskewed
from registration_ros.geometry import se3
from registration_ros.jit import kernel
from registration_ros.localization.scan import Scan

_FARTHEST = 500  # cells; past it, a pose's small error in heading smears a point over several


class Keyframe(NamedTuple):
    T_drive_base: np.ndarray  # as tracked, with all its drift
    travelled: float  # metres since the drive began
    up: np.ndarray  # in the base frame
    packed: np.ndarray  # 6 x N int16: each ray's end and start in the base frame. Any prefix is an even sample
    unit: float  # metres per step of `packed`
    focus: np.ndarray  # the middle of what it sees, in the base frame

    @classmethod
    def of(cls, scan: Scan, T_drive_base: np.ndarray, velocity: np.ndarray, travelled: float, cell: float) -> Keyframe:
        rows = np.vstack([scan.points, scan.surplus])
        rays = np.vstack([deskewed(rows, velocity), rows[:, 4:7].T])
        near = rows[:, RANGE] < _FARTHEST * cell
        rays = rays if near.all() or not near.any() else rays[:, near]
        unit = float(np.abs(rays).max()) / 32_000
        up = np.array([0.0, 0.0, 1.0]) if scan.T_odom_base is None else scan.T_odom_base[2, :3].copy()
        packed = np.rint(rays / np.float32(unit)).astype(np.int16)
        return cls(T_drive_base, travelled, up, packed, unit, np.median(rays[:3, :201], axis=1).astype(float))

    def ends(self, T: np.ndarray, most: int | None = None) -> np.ndarray:
        """N x 3, with the base at T."""
        return _placed(T, self.packed[:3, :most].copy(), self.unit)

    def starts(self, T: np.ndarray, most: int | None = None) -> np.ndarray:
        return _placed(T, self.packed[3:, :most].copy(), self.unit)


@kernel
def _placed(T: np.ndarray, xyz: np.ndarray, unit: float) -> np.ndarray:
    points = np.empty((xyz.shape[1], 3))
    for i in range(len(points)):
        for k in range(3):
            points[i, k] = unit * (T[k, 0] * xyz[0, i] + T[k, 1] * xyz[1, i] + T[k, 2] * xyz[2, i]) + T[k, 3]
    return points


class Submap:
    """A stretch of the drive that is short enough to be rigid. Its frame is that of its middle keyframe."""

    def __init__(self, keyframes: Sequence[Keyframe]) -> None:
        self.keyframes, middle = keyframes, keyframes[len(keyframes) // 2]
        self.T_drive_submap, self.travelled = middle.T_drive_base, middle.travelled
        self.positions = np.array([one.T_drive_base[:3, 3] for one in keyframes])
        self.foci = np.array([se3.transform(one.T_drive_base, one.focus) for one in keyframes])

    def rays(self, most: int) -> np.ndarray:
        """About so many, N x 8 as `align` takes them."""
        T_submap_drive, each = se3.invert(self.T_drive_submap), most // len(self.keyframes) + 1
        placed = [(one, T_submap_drive @ one.T_drive_base) for one in self.keyframes]
        ends = np.vstack([one.ends(T, each) for one, T in placed])
        starts = np.vstack([one.starts(T, each) for one, T in placed])
        return np.column_stack([ends, 0 * ends[:, 0], starts, np.linalg.norm(ends - starts, axis=1)]).astype(np.float32)
