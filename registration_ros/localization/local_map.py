"""The surroundings as the last scans saw them, for tracking without a prior map."""

from __future__ import annotations

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.fitting.surface_icp import deskewed
from registration_ros.geometry import se3
from registration_ros.geometry.surface import Surface
from registration_ros.localization.messages import Cloud
from registration_ros.localization.scan import Scan

_RADIUS = 400  # cells
_MOST_PATCHES = 600_000
_FIRST_SCANS = 5  # are all taken in, so that a vehicle at rest has a dense map too


def local_resolution(cloud: Cloud, settings: Settings) -> float:
    """A small share of how far the sensor sees, so that a depth camera and a car's LiDAR both get a fitting map."""
    ranges = np.linalg.norm(cloud.points[:, :3], axis=1)
    ranges = ranges[ranges <= settings.max_range]
    reach = float(np.percentile(ranges, 90)) if len(ranges) else 0.0
    return settings.map_resolution or min(max(reach / 90, 0.05 if cloud.flat else 0.03), 0.4)


class LocalMap:
    def __init__(self, size: float, flat: bool) -> None:
        self.surface = Surface.empty(size, flat)
        self._T_map_last, self._scans = np.eye(4), 0

    def is_fragment_beside(self, scan: Scan) -> bool:
        """Whether the map began with so little, as from a blocked view, that it should begin again with this scan."""
        return self._scans < _FIRST_SCANS and 4 * len(self.surface) < len(scan.points)

    def add(self, scan: Scan, T_map_base: np.ndarray, velocity: np.ndarray) -> None:
        """Takes the scan in, unless it was taken from much the same place as the last one."""
        surface, (metres, radians) = self.surface, se3.separation(self._T_map_last, T_map_base)
        if self._scans >= _FIRST_SCANS and metres + 30 * surface.size * radians < 3 * surface.size:
            return
        self._T_map_last, self._scans, radius = T_map_base, self._scans + 1, _RADIUS * surface.size
        xyz = deskewed(np.vstack([scan.points, scan.surplus]), velocity)
        near = np.einsum("ij,ij->j", xyz, xyz) < radius**2
        points = se3.transform(T_map_base, (xyz if near.all() else xyz[:, near]).T)
        if surface.flat:
            points[:, 2] = 0
        surface.insert(points)
        while len(self.surface) > _MOST_PATCHES // (1 if self.surface is surface else 2):
            self.surface, radius = self.surface.within(T_map_base[:3, 3], radius), 0.7 * radius
