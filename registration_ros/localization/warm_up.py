"""Loads or compiles the kernels before the first scan, by running a tiny drive."""

from __future__ import annotations

import functools
import gc

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud, Imu, Transform
from registration_ros.localization.prior_map import PriorMap

_SCANS, _PERIOD_NS = 8, 10**8


def warm_up(searching: bool = True) -> None:
    """Without `searching`, the kernels that only a prior map or a search needs are left for the first one."""
    random, settings = np.random.default_rng(0), Settings(map_resolution=0.1)
    corner = random.random((1200, 4), np.float32) * np.array([2, 2, 2, 0], np.float32)
    corner[np.arange(len(corner)), np.arange(len(corner)) % 3] = 2
    for prior in (None, PriorMap.build(corner[:, :3].astype(float), settings)) if searching else (None,):
        localizer = Localizer(settings, prior)
        for k in range(_SCANS):
            stamp_ns = k * _PERIOD_NS
            if prior is None:  # with neither, the search goes on to the features
                localizer.add_transform(Transform("odom", "base_link", stamp_ns, se3.to_xyz_quaternion(np.eye(4))))
                localizer.add_imu(Imu(stamp_ns, "base_link", (0.0, 0.0, 0.0, 0.0, 0.0, 1.0)))
            if prior is None or not k:  # in the end a single wall, which leaves axes open
                shown = random.permutation(corner[:: 1 if k < _SCANS - 1 and prior is None else 3])
                localizer.add_cloud(Cloud(stamp_ns, "base_link", shown))
            localizer.flush()
    _settle()


@functools.cache
def _settle() -> None:
    """numba leaves so many objects that each full garbage collection would hold up a scan."""
    gc.freeze()
