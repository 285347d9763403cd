"""The last few metres of scans, which make a better query than one scan."""

from __future__ import annotations

from collections import deque

import numpy as np

from registration_ros.fitting.plane_model import TIME
from registration_ros.fitting.surface_icp import deskewed
from registration_ros.geometry import se3
from registration_ros.geometry.voxels import voxelize
from registration_ros.localization.scan import Scan

_KEYFRAMES, _QUERY_POINTS = 24, 5000


class Trail:
    """Poses are in a frame of its own, which only the motion between scans defines."""

    def __init__(self, size: float) -> None:
        self.T_trail_base, self._size = np.eye(4), size
        self._keyframes: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_KEYFRAMES)
        self._latest: tuple[np.ndarray, np.ndarray] | None = None

    def add(self, scan: Scan, T_before_now: np.ndarray, velocity: np.ndarray, exact: bool) -> None:
        """Where the motion is from the wheels alone, and so not `exact`, only a short stretch is kept."""
        if self._latest is not None:
            metres, radians = se3.separation(self._keyframes[-1][1], self._latest[1]) if self._keyframes else (1e9, 0)
            if metres > 5 * self._size or radians > 0.2:
                self._keyframes.append(self._latest)
        while not exact and len(self._keyframes) > 1:
            self._keyframes.popleft()
        points = scan.points.copy()
        points[:, :3], points[:, TIME] = deskewed(points, velocity).T, 0
        self.T_trail_base = self.T_trail_base @ T_before_now
        self._latest = points, self.T_trail_base

    def forget(self) -> None:
        self._keyframes.clear()
        self._latest = None

    def query(self) -> np.ndarray:
        """N x 8 in the latest base frame, one point a voxel, shuffled."""
        parts, T_base_trail = [], se3.invert(self.T_trail_base)
        for points, T_trail_then in [self._latest, *self._keyframes] if self._latest else []:
            T, part = T_base_trail @ T_trail_then, points.copy()
            part[:, :3], part[:, 4:7] = se3.transform(T, part[:, :3]), se3.transform(T, part[:, 4:7])
            parts.append(part)
        points = np.vstack(parts)
        # Thinned until it fits, which favours the far walls that few rays reach and that tell aisles apart.
        voxel = 1.5 * self._size
        while True:
            points = points[np.unique(voxelize(points[:, :3], voxel)[1], return_index=True)[1]]
            voxel *= 1.3
            if len(points) < 1.3 * _QUERY_POINTS:
                break
        return points[np.random.default_rng(0).permutation(len(points))[:_QUERY_POINTS]]
