"""Where a drive saw its surfaces again and again, the whole map holds each submap better than a few closures do."""

from __future__ import annotations

import numpy as np

from registration_ros.fitting.surface_icp import align, loose_prior, usual_noise
from registration_ros.geometry import se3
from registration_ros.geometry.surface import Surface
from registration_ros.mapping.closure import query_of
from registration_ros.mapping.graph import Graph
from registration_ros.mapping.solver import WORLD

_REVISITED = 0.25  # share of the submaps that have a closure
_FEWEST_POINTS, _POINTS, _MOST_POINTS = 1000, 2000, 2_000_000  # of a keyframe, and of all
_ROUNDS, _BATCH = 2, 10


def polish(graph: Graph, piece: np.ndarray) -> None:
    """Fits each submap to all of the piece, in cells of half the size. Its edges no longer hold exactly afterwards."""
    nodes, first = [int(k) for k in piece if graph.submaps[k].keyframes], graph.submaps[piece[0]]
    if not nodes:
        return
    closed = {edge.new for edge in graph.network.edges if edge.closure} & {*nodes}
    each = min(_MOST_POINTS // sum(len(graph.submaps[k].keyframes) for k in nodes), _POINTS)
    dense = min(each, graph.submaps[nodes[0]].keyframes[0].packed.shape[1]) >= _FEWEST_POINTS and not first.kind.flat
    if not dense or len(closed) < _REVISITED * len(nodes) or any(edge.old == WORLD for edge in graph.network.edges):
        return
    cell, before = graph.cell_of(nodes) / 2, graph.poses.copy()
    queries = [query_of(graph.stretch(k, 1), cell, False, 2 * _POINTS) for k in nodes]
    for _ in range(_ROUNDS):
        surface = Surface.empty(cell)
        for first_node in range(0, len(nodes), _BATCH):
            surface.insert(np.vstack([one.ends(T, each) for one, T in graph.placed(nodes[first_node:][:_BATCH])]))
        for k, query in zip(nodes, queries, strict=True):
            fit = align(surface, query, graph.poses[k].copy(), cell / 2, loose_prior(surface), usual_noise(surface))
            metres, radians = se3.separation(graph.poses[k], fit.T_target_source)
            if metres + radians * graph.submaps[k].middle.lever < cell:
                graph.poses[k] = fit.T_target_source
    for k in sorted({*piece.tolist()} - {*nodes}):  # one without rays goes with its nearest neighbour
        near = nodes[np.linalg.norm(before[nodes, :3, 3] - before[k, :3, 3], axis=1).argmin()]
        graph.poses[k] = graph.poses[near] @ se3.invert(before[near]) @ before[k]
