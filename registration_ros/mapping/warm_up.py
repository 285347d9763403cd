"""Loads or compiles the kernels of mapping, by making a tiny map."""

from __future__ import annotations

import numpy as np

from registration_ros.mapping.closure import Scale
from registration_ros.mapping.graph import Graph
from registration_ros.mapping.keyframes import Keyframe, Submap
from registration_ros.mapping.site_map import build_map


def warm_up_mapping() -> None:
    packed = np.zeros((6, 100), np.int16)
    packed[:3] = np.random.default_rng(0).integers(100, 1000, (3, 100))
    graph = Graph(Scale(0.1, False, False), True)
    graph.add(Submap([Keyframe(np.eye(4), 0.0, np.eye(3)[2], packed, 0.001, np.zeros(3))]), 0.0)
    build_map(graph)
