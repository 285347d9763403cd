"""What a driver hands to the localizer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Transform(NamedTuple):
    """One TF edge or one odometry pose. Frame names have no leading slash."""

    parent: str
    child: str
    stamp_ns: int
    pose: tuple[float, ...]  # x, y, z, qx, qy, qz, qw of the child in the parent


class Cloud(NamedTuple):
    """The valid returns of one message, or an even sample of them."""

    stamp_ns: int
    frame: str
    points: np.ndarray  # N x 4 float32, C order: x, y, z in `frame`, and seconds after the stamp (0 if untimed)
    flat: bool = False  # from a 2D scanner


class Imu(NamedTuple):
    stamp_ns: int
    frame: str
    reading: tuple[float, ...]  # turn rates about x, y, z in rad/s, then the specific force along them, in any unit
