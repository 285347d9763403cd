"""What a registration returns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from registration_ros.registration.odds import REASONS


@dataclass(frozen=True, eq=False)
class Registration:
    transform: np.ndarray  # 4 x 4, target from source: the best that the method found, accepted or not
    accepted: bool
    reason: str  # "accepted", or why not: see `explanation`
    fitness: float  # share of the source's surface within `cutoff` of the target
    rmse: float  # of that share
    overlap: float  # these three are what the verdict rests on: see `Agreement`
    conflict: float
    grip: float
    method: str
    voxel: float
    cutoff: float
    seconds: float = 0.0
    errors: tuple[float, ...] = ()  # local methods: the RMS residual at each iteration
    gap: float | None = None  # goicp: how much lower the error of some other pose could still be

    @property
    def explanation(self) -> str:
        return REASONS[self.reason]
