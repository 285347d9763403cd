"""The surroundings as the last scans saw them, and the pose that they carry where no prior map does."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.fitting.field import Field
from registration_ros.fitting.likelihood import EVERYWHERE
from registration_ros.fitting.observability import AXES
from registration_ros.fitting.plane_model import HELD, RANGE
from registration_ros.fitting.surface_icp import deskewed
from registration_ros.geometry import se3
from registration_ros.geometry.surface import Surface
from registration_ros.localization.figures import in_figures
from registration_ros.localization.matching import BY_CHANCE
from registration_ros.localization.motion import Motion
from registration_ros.localization.prior_map import NearField
from registration_ros.localization.scan import Scan
from registration_ros.localization.tracker import CERTAIN, Step, Tracker

DENSE = 12_000  # points of a cloud, for searching and for building a local map
_RADIUS = 400  # cells
_MEMORY = 80  # keyframes; half as many of a 2D scanner, which drifts sooner
_FIRST_SCANS = 5  # are all taken in, so that a vehicle at rest has a dense map too
_KEYFRAME_STEP = 5  # cells
_FINEST, _COARSEST, _CELLS_IN_VIEW = 0.03, 0.4, 90


def local_resolution(ranges: np.ndarray, flat: bool, settings: Settings) -> float:
    """A small share of how far the sensor sees, so that a depth camera and a car's LiDAR both get a fitting map."""
    ranges = ranges[ranges <= settings.max_range]
    reach = float(np.sort(ranges)[len(ranges) * 9 // 10]) if len(ranges) else 0.0
    sparse = 1.0 if flat else math.sqrt(max(DENSE / 2 / max(len(ranges), 1), 1))
    size = min(max(sparse * reach / _CELLS_IN_VIEW, _FINEST * (1 + flat)), _COARSEST / (1 + 3 * flat))
    return settings.map_resolution or size


class LocalMap:
    """Forgets what has been out of sight for a while, so that a pose never meets its own drift."""

    extent, growing, thickness = EVERYWHERE, True, 0.0

    def __init__(self, size: float, flat: bool) -> None:
        self.surface, self._near = Surface.empty(size, flat), NearField()
        self.walls = np.ones(1, bool)  # nothing has had the time to move
        self._last_seen = np.zeros(0, np.int64)  # the keyframe, for each patch
        self._keyframes, self._T_map_last = 0, np.eye(4)

    def field_near(self, position: np.ndarray) -> Field:
        return self._near.of(self.surface, position)

    def add(self, scan: Scan, T_map_base: np.ndarray, velocity: np.ndarray) -> None:
        """Takes the scan in, unless it was taken from much the same place as the last one."""
        surface, (metres, radians) = self.surface, se3.separation(self._T_map_last, T_map_base)
        if self._keyframes >= _FIRST_SCANS and metres / surface.size + _CELLS_IN_VIEW / 2 * radians < _KEYFRAME_STEP:
            return
        self._keyframes, self._T_map_last = self._keyframes + 1, T_map_base
        rows = np.vstack([scan.points, scan.surplus])
        near = rows[:, RANGE] < max(_RADIUS * surface.size, 2 * rows[:, RANGE].min())
        if surface.flat or scan.T_odom_base is not None:  # or else the base may be at any height
            figures = in_figures(rows, surface.flat)
            near &= ~figures | (figures.mean() > 1 - BY_CHANCE)  # then they are posts, and all there is
        points = se3.transform(T_map_base, deskewed(rows[near], velocity).T)
        points[:, 2] *= not surface.flat
        seen = surface.nearest(points)
        self._last_seen[seen[seen >= 0]] = self._keyframes
        surface.insert(points)
        self._last_seen = np.pad(
            self._last_seen, (0, len(surface) - len(self._last_seen)), constant_values=self._keyframes
        )
        memory = _MEMORY // (1 + surface.flat)
        if self._keyframes % (memory // 2) == 0 and self._keyframes > memory:
            kept = np.flatnonzero(self._last_seen > self._keyframes - memory)
            self.surface, self._last_seen = surface.only(kept), self._last_seen[kept]
        self.walls = np.ones(len(self.surface) + 1, bool)


class Odometer:
    """Tracks a pose through a local map that it builds as it goes."""

    def __init__(
        self, settings: Settings, scan: Scan, T_map_base: np.ndarray, flat: bool, moving: Motion | None = None
    ) -> None:
        """The map is `flat` if the scans are flattened, whatever their sensor. `moving` may know the speed."""
        self._flat, self._moving = flat, moving if moving and moving.twist_seconds else None
        self._begin(settings, scan, T_map_base)

    def _begin(self, settings: Settings, scan: Scan, T_map_base: np.ndarray) -> None:
        flat = self._flat or scan.flat
        self.map = LocalMap(
            local_resolution(np.append(scan.points[:, RANGE], scan.surplus[:, RANGE]), flat, settings), flat
        )
        velocity = self._moving.twist - scan.deskewed_by if self._moving and scan.T_odom_base is None else np.zeros(6)
        self.map.add(scan, T_map_base, velocity)
        self.tracker = Tracker(self.map, settings, scan, T_map_base, np.eye(6) / HELD, velocity)
        if self._moving:
            self.tracker.motion = self.tracker.motion.at_speed_of(self._moving)

    def step(self, scan: Scan, periods: float) -> Step:
        first, T_map_first = self.tracker.last, self.tracker.motion.T_map_base
        step = self.tracker.step(scan, periods)
        if first.guess is None and len(first.scan.points) < BY_CHANCE * len(scan.points):  # as from a blocked view
            self._begin(self.tracker.settings, scan, step.fit.T_target_source)
            return self.tracker.last
        placed = scan.T_odom_base is not None or (step.fit.weak != AXES and self.tracker.motion.twist_seconds)
        if step.surprise < CERTAIN and placed:
            velocity = step.fit.velocity
            if (
                first.guess is None and scan.T_odom_base is None and not self._moving
            ):  # only now is the speed known, to deskew by
                velocity, surface = self.tracker.motion.twist - scan.deskewed_by, self.map.surface
                self.map = self.tracker.world = LocalMap(surface.size, surface.flat)
                self.map.add(first.scan, T_map_first, velocity)
            self.map.add(scan, step.fit.T_target_source, velocity)
        return step
