"""What the localizer hands back."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

import numpy as np


class State(str, enum.Enum):
    WAITING = "waiting"
    SEARCHING = "searching"
    TRACKING = "tracking"
    DEGRADED = "degraded"
    AMBIGUOUS = "ambiguous"
    LOST = "lost"

    @property
    def trusted(self) -> bool:
        return self is State.TRACKING or self is State.DEGRADED


class Estimate(NamedTuple):
    """The outcome of one scan. Poses, covariance and twist are there only if the state is trusted."""

    stamp_ns: int  # the instant that the pose is for: the middle of the sweep
    state: State  # `waiting` for a scan that was skipped
    reason: str
    T_map_base: np.ndarray | None = None
    T_odom_base: np.ndarray | None = None  # at the same instant; None without odometry
    covariance: np.ndarray | None = None  # 6 x 6: x, y, z, and rotation about the map's x, y, z
    twist: np.ndarray | None = None  # linear and angular velocity in the base frame
    fitness: float = math.nan  # share of the scan that lies on the map
    rmse: float = math.nan  # of that share
    iterations: int = 0
    deviation: float = math.nan  # long half-axis of the 95 % horizontal ellipse
    seconds: float = 0.0  # spent in the localizer on this scan, searches apart
    points: np.ndarray | None = None  # N x 8 float32 in the base frame; x, y, z come first


class Fault(NamedTuple):
    name: str
    message: str  # the cause and the remedy


class Hypothesis(NamedTuple):
    T_map_base: np.ndarray
    fitness: float


class Status(NamedTuple):
    """How the localizer stands now. One skipped scan does not change its state."""

    state: State
    reason: str
    faults: tuple[Fault, ...]  # those that hold now
    hypotheses: tuple[Hypothesis, ...]  # the places that fit while `ambiguous`, best first
    dropped: int  # scans that arrived and were not used
    missed: int  # scans that never arrived, by the gaps in their stamps
