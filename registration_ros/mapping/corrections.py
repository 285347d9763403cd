"""From an odometer's frame to the map's, anywhere along a drive."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry import se3
from registration_ros.mapping.graph import Graph
from registration_ros.mapping.keyframes import Placed


class Corrections:
    def __init__(self, graph: Graph, nodes: np.ndarray, T_map_graph: np.ndarray) -> None:
        """For the submaps in `nodes`, which are one piece."""
        self._submaps = graph.submaps
        self._shifts = {
            int(k): T_map_graph @ graph.poses[k] @ se3.invert(graph.submaps[k].T_odometer_submap) for k in nodes
        }

    def __contains__(self, submap: int) -> bool:
        return submap in self._shifts

    def pose(self, submap: int, travelled: float, T_odometer_base: np.ndarray) -> np.ndarray:
        """T_map_base, blended between the nearest two submaps so that the path has no steps."""
        own, T = self._submaps[submap], se3.compose(self._shifts[submap], T_odometer_base)
        other = submap + (1 if travelled > own.middle.travelled else -1)
        if other not in self._shifts or self._submaps[other].kind != own.kind:
            return T
        way = abs(self._submaps[other].middle.travelled - own.middle.travelled)
        share = min(abs(travelled - own.middle.travelled) / max(way, 1e-9), 1.0)
        step = se3.log(se3.compose(se3.invert(T), se3.compose(self._shifts[other], T_odometer_base)))
        return se3.compose(T, se3.exp(share * step))

    def placed(self) -> Placed:
        """Every keyframe that has its rays."""
        keyframes = [(k, one) for k in self._shifts for one in self._submaps[k].keyframes]
        return [(one, self.pose(k, one.travelled, one.T_odometer_base)) for k, one in keyframes]
