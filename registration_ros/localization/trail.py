"""The last few metres of scans, which make a better query than one scan."""

from __future__ import annotations

from collections import deque

import numpy as np

from registration_ros.fitting.plane_model import RANGE, SENSOR, TIME
from registration_ros.fitting.surface_icp import deskewed
from registration_ros.geometry import se3
from registration_ros.geometry.voxels import voxelize
from registration_ros.localization.tracker import Step

_KEYFRAMES, _QUERY_POINTS = 24, 5000
_KEYFRAME_STEP, _KEYFRAME_TURN = 5, 0.2  # cells, radians


class Trail:
    """In the frame of the odometer whose steps it is given."""

    def __init__(self, size: float) -> None:
        self._size = size
        self._steps: deque[Step] = deque(maxlen=_KEYFRAMES)  # the newest first

    def add(self, step: Step) -> None:
        if len(self._steps) > 1:
            metres, radians = se3.separation(*(self._steps[k].fit.T_target_source for k in (0, 1)))
            if metres < _KEYFRAME_STEP * self._size and radians < _KEYFRAME_TURN:
                self._steps.popleft()
        self._steps.appendleft(step)

    def query(self) -> np.ndarray:
        """N x 8 in the latest base frame, one point a voxel, shuffled. So no place counts twice."""
        parts, T_base_trail = [], se3.invert(self._steps[0].fit.T_target_source)
        for step in self._steps:
            T, part = T_base_trail @ step.fit.T_target_source, step.scan.points.copy()
            part[:, :TIME], part[:, TIME] = se3.transform(T, deskewed(part, step.fit.velocity).T), 0
            part[:, SENSOR:RANGE] = se3.transform(T, part[:, SENSOR:RANGE])
            parts.append(part)
        # Thinned until it fits, which favours the far walls that few rays reach and that tell aisles apart.
        points, voxel = np.vstack(parts), self._size
        while voxel == self._size or len(points) > _QUERY_POINTS:
            points = points[np.unique(voxelize(points[:, :TIME], voxel)[1], return_index=True)[1]]
            voxel *= max((len(points) / _QUERY_POINTS) ** 0.5, 1 + _KEYFRAME_TURN)
        return points[np.random.default_rng(0).permutation(len(points))]
