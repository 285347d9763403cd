"""The scans that a map is made from, packed small, and the short stretches of a drive that they form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.plane_model import RANGE, SENSOR
from registration_ros.fitting.surface_icp import Fit, deskewed
from registration_ros.geometry import se3
from registration_ros.jit import kernel
from registration_ros.localization.scan import Scan

MOST_RAYS = 6000  # of a keyframe, whose starts are kept
# Radians between a vehicle's up and the true one. An IMU's errors are smaller, but alike for many submaps in a row.
_LEVEL_DOUBT, _IMU_DOUBT = 0.05, 0.3
_FARTHEST = 500  # cells; past it, a pose's small error in heading smears a point over several


class Keyframe(NamedTuple):
    T_odometer_base: np.ndarray  # as tracked, with all its drift
    travelled: float  # metres, for as long as its odometer has been in use
    up: np.ndarray  # in the base frame; 0 if it is not known
    up_doubt: float  # radians
    packed: np.ndarray  # 3 x N int16: each ray's end in the base frame. Any prefix is an even sample
    sensors: np.ndarray  # the same of the first rays' starts
    unit: float  # metres per step of those
    focus: np.ndarray  # the middle of what it sees, in the base frame
    lever: float  # a typical range
    weak: bool  # the scan left x, y or yaw open

    @classmethod
    def of(cls, scan: Scan, fit: Fit, travelled: float, kind: Kind) -> Keyframe:
        rows = np.vstack([scan.points, scan.surplus])
        near = rows[:, RANGE] < _FARTHEST * kind.cell
        rows = rows if near.all() or not near.any() else rows[near]
        ends, starts = deskewed(rows, fit.velocity), rows[:MOST_RAYS, SENSOR:RANGE].T
        unit = np.float32(max(np.abs(ends).max(), np.abs(starts).max()) / 32_000)
        up = np.array([0.0, 0.0, kind.upright]) if scan.T_odom_base is None else scan.T_odom_base[2, :3].copy()
        up, doubt = (up, _LEVEL_DOUBT) if scan.up is None else (scan.up.copy(), _IMU_DOUBT)
        packed, sensors = (np.rint(xyz / unit).astype(np.int16, order="C") for xyz in (ends, starts))
        some = np.sort(np.vstack([ends[:, :400], rows[:400, RANGE]]), axis=1)
        *focus, lever = some[:, some.shape[1] // 2].tolist()
        weak = bool({"x", "y", "yaw"} & {*fit.weak})
        return cls(
            fit.T_target_source, travelled, up, doubt, packed, sensors, float(unit), np.array(focus), lever, weak
        )

    def ends(self, T: np.ndarray, most: int | None = None) -> np.ndarray:
        """N x 3, with the base at T."""
        return _placed(T, self.packed, self.unit, most or self.packed.shape[1])

    def starts(self, T: np.ndarray, most: int) -> np.ndarray:
        return _placed(T, self.sensors, self.unit, most)


@kernel
def _placed(T: np.ndarray, xyz: np.ndarray, unit: float, most: int) -> np.ndarray:
    points = np.empty((min(xyz.shape[1], most), 3))
    for i in range(len(points)):
        for k in range(3):
            points[i, k] = unit * (T[k, 0] * xyz[0, i] + T[k, 1] * xyz[1, i] + T[k, 2] * xyz[2, i]) + T[k, 3]
    return points


Placed = list[tuple[Keyframe, np.ndarray]]  # each with its pose


def rays_of(placed: Placed, most: int) -> np.ndarray:
    """About so many, N x 8 as `align` takes them."""
    each = min(most // len(placed) + 1, MOST_RAYS)
    ends = np.vstack([one.ends(T, each) for one, T in placed])
    starts = np.vstack([one.starts(T, each) for one, T in placed])
    return np.column_stack([ends, 0 * ends[:, 0], starts, np.linalg.norm(ends - starts, axis=1)]).astype(np.float32)


class Doubt(NamedTuple):
    """How far off a motion may be: as a covariance for weighing it, and as limits for looking around."""

    covariance: np.ndarray  # 6 x 6
    metres: float
    radians: float


class Bridge(NamedTuple):
    """Over a moment that the scans could not follow, from the previous submap's odometer to this one's."""

    T_before_after: np.ndarray
    doubt: Doubt  # in the base frame
    reliable: bool  # as the wheels are, and momentum is not


class Kind(NamedTuple):
    """What the submaps of one odometer have in common."""

    odometer: int
    cell: float
    flat: bool
    upright: bool  # the base's z points about up


class Submap(NamedTuple):
    """A stretch of the drive that is short enough to be rigid. Its frame is that of its middle keyframe."""

    kind: Kind
    keyframes: Sequence[Keyframe]  # none once its place is well known
    middle: Keyframe  # without its rays
    drift: Doubt  # that builds up along it, in the odometer's frame
    bridge: Bridge | None
    metres: float  # driven
    unseen: float  # of those, the ones with no scans

    @classmethod
    def of(
        cls,
        kind: Kind,
        keyframes: Sequence[Keyframe],
        drift: Doubt,
        bridge: Bridge | None,
        metres: float,
        unseen: float,
    ) -> Submap:
        middle, nothing = keyframes[len(keyframes) // 2], np.zeros((3, 0), np.int16)
        T_middle_odometer = se3.invert(middle.T_odometer_base)
        focus = np.mean([se3.transform(T_middle_odometer @ one.T_odometer_base, one.focus) for one in keyframes], 0)
        lever = sum(one.lever for one in keyframes) / len(keyframes)
        weak = 2 * sum(one.weak for one in keyframes) > len(keyframes)
        middle = middle._replace(packed=nothing, sensors=nothing, focus=focus, lever=lever, weak=weak)
        return cls(kind, tuple(keyframes), middle, drift, bridge, metres, unseen)

    @property
    def T_odometer_submap(self) -> np.ndarray:
        return self.middle.T_odometer_base

    def placed_in(self, other: Submap) -> Placed:
        """The two must be of one odometer."""
        T_other_odometer = se3.invert(other.T_odometer_submap)
        return [(one, T_other_odometer @ one.T_odometer_base) for one in self.keyframes]
