"""Loads or compiles the kernels of mapping, by making a tiny map."""

from __future__ import annotations

import numpy as np

from registration_ros.mapping.graph import Graph
from registration_ros.mapping.keyframes import Doubt, Keyframe, Kind, Submap
from registration_ros.mapping.mapper import Drive
from registration_ros.mapping.site_map import build_maps


def warm_up_mapping() -> None:
    ends, starts = np.zeros((2, 3, 100), np.int16)
    ends[:] = np.random.default_rng(0).integers(100, 1000, ends.shape)
    keyframe = Keyframe(np.eye(4), 0.0, np.eye(3)[2], 1.0, ends, starts, 0.001, np.zeros(3), 1.0, False)
    submap = Submap.of(Kind(0, 0.1, False, False), [keyframe], Doubt(np.eye(6), 0.0, 0.0), None, 0.0, 0.0)
    build_maps(Drive(Graph(), [submap, submap], np.eye(4)))
