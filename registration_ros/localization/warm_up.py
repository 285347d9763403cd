"""Loads or compiles the kernels before the first scan, by running a tiny drive."""

from __future__ import annotations

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud, Transform
from registration_ros.localization.prior_map import PriorMap


def warm_up(searching: bool = True) -> None:
    """Without `searching`, the kernels that only a search needs are left for the first one."""
    points = np.random.default_rng(0).random((1200, 4), np.float32) * np.array([2, 2, 2, 0.01], np.float32)
    points[np.arange(len(points)), np.arange(len(points)) % 3] = 2  # the corner of a room
    settings = Settings(map_resolution=0.1)
    localizer = Localizer(settings, None)
    for stamp_ns in range(0, 400_000_000, 100_000_000):
        localizer.add_transform(Transform("odom", "base_link", stamp_ns + 50_000_000, se3.to_xyz_quaternion(np.eye(4))))
        localizer.add_cloud(Cloud(stamp_ns, "base_link", points))
        localizer.flush()
    if searching:
        localizer = Localizer(settings, PriorMap.build(points[:, :3].astype(float), settings))
        localizer.add_cloud(Cloud(0, "base_link", points))
        localizer.flush()
