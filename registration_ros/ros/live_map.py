"""The map that a node with no prior map makes as it tracks."""

from __future__ import annotations

import os
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.mapping.mapper import Mapper

_STEP_METRES, _STEP_RADIANS = 0.3, 0.3  # a vehicle that has moved less has seen nothing new


class LiveMap:
    def __init__(self, localizer: Localizer) -> None:
        self._mapper = Mapper(localizer, live=True)
        self.steps = self.saved_steps = 0
        self._T_map_step: np.ndarray | None = None
        self._resident = _resident_megabytes()

    @property
    def megabytes(self) -> float:
        """By how much the process has grown since mapping began."""
        return _resident_megabytes() - self._resident

    def update(self, T_map_base: np.ndarray) -> None:
        if self._T_map_step is None:
            self._T_map_step = T_map_base
        metres, radians = se3.separation(self._T_map_step, T_map_base)
        if metres > _STEP_METRES or radians > _STEP_RADIANS:
            self._T_map_step, self.steps = T_map_base, self.steps + 1

    def snapshot(self) -> Future[Any]:
        return self._mapper.snapshot()

    def close(self) -> Future[Any] | None:
        """The drive, if some of it is in no saved map."""
        unsaved = self.snapshot() if self.steps > self.saved_steps else None
        self._mapper.close()
        return unsaved


def _resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
