"""Matches between two sets of descriptors, as rows of (source index, target index)."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import pages, se3
from registration_ros.geometry.voxels import as_rows
from registration_ros.registration.fpfh import Features

_BLOCK = 4096  # targets at a time; with 128 sources, the table of scores stays in cache


def match(source: Features, target: Features, mutual: bool = True, limit: int | None = None) -> np.ndarray:
    """Each source keypoint, or `limit` of them, with its nearest target; if `mutual`, only where the two agree."""
    if source.descriptors.shape[1] != target.descriptors.shape[1]:
        raise InputError("the two clouds' descriptors differ in length; compute both in the same way")
    if not len(source.points) or not len(target.points):
        return np.zeros((0, 2), np.int64)
    chosen = subset(len(source.points), limit or len(source.points))
    nearest = _nearest(source.descriptors[chosen], target.descriptors)
    matches = np.column_stack([chosen, nearest])
    if mutual:
        reached, which = np.unique(nearest, return_inverse=True)
        return matches[_nearest(target.descriptors[reached], source.descriptors)[which] == chosen]
    return matches


def match_elsewhere(source: Features, target: Features, T: np.ndarray, apart: float, limit: int) -> np.ndarray:
    """For `limit` source keypoints, the nearest descriptor that lies farther than `apart` from where T puts them."""
    chosen = subset(len(source.points), limit)
    centre = target.points.mean(axis=0)
    expected, places = se3.transform(T, source.points[chosen]) - centre, target.points - centre

    def barred(queries: slice, rows: slice) -> np.ndarray:
        a, b = expected[queries], places[rows]
        return 2 * a @ b.T - (b * b).sum(axis=1) > (a * a).sum(axis=1, keepdims=True) - apart**2

    return np.column_stack([chosen, _nearest(source.descriptors[chosen], target.descriptors, barred)])


def subset(count: int, limit: int) -> np.ndarray:
    """At most `limit` indices, in order, the same every time. A stride would beat against a sensor's rings."""
    if count <= limit:
        return np.arange(count)
    edges = np.arange(limit + 1) * count // limit
    return edges[:-1] + (_jitter(limit) * (edges[1:] - edges[:-1])).astype(np.int64)


@functools.lru_cache(32)
def _jitter(count: int) -> np.ndarray:
    return np.random.default_rng(0).random(count)


def matched_points(source: np.ndarray, target: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The two ends of some matches, checked."""
    source, target = as_rows(source), as_rows(target)
    if len(source) != len(target) or not (np.isfinite(source).all() and np.isfinite(target).all()):
        raise InputError("the matches are not valid; give the same number of finite points in both, row for row")
    if not 0 < tolerance < np.inf:
        raise InputError(f"tolerance {tolerance} is not valid; give a positive length")
    return source, target


def tuple_test(
    source: np.ndarray, target: np.ndarray, similarity: float = 0.95, limit: int = 1000, seed: int = 0
) -> np.ndarray:
    """Of matched rows of points, those in up to `limit` random triangles with like sides in both clouds.

    A row appears once for each such triangle, which weights it (Zhou, Park and Koltun, 2016).
    """
    random = np.random.default_rng(seed)
    passed = np.zeros((0, 3), np.int64)
    for _ in range(100 if len(source) >= 3 else 0):
        triples = random.integers(len(source), size=(max(len(source), 1000), 3))
        for k in range(3):
            a, b = (np.linalg.norm(p[triples[:, k]] - p[triples[:, k - 1]], axis=1) for p in (source, target))
            triples = triples[(a * similarity < b) & (b * similarity < a)]
        passed = np.vstack([passed, triples])
        if len(passed) >= limit:
            break
    return passed[:limit].ravel()


def _nearest(
    queries: np.ndarray, rows: np.ndarray, barred: Callable[[slice, slice], np.ndarray] | None = None
) -> np.ndarray:
    """By matrix products, which beat a tree in this many dimensions. `barred` marks the pairs to skip."""
    queries = np.column_stack([queries, np.ones(len(queries), np.float32)])
    best, nearest = np.full(len(queries), -np.inf, np.float32), np.zeros(len(queries), np.int64)
    for first in pages.visiting(range(0, len(rows), _BLOCK)):
        block = rows[first : first + _BLOCK]
        columns = np.vstack([block.T, -0.5 * np.einsum("ij,ij->i", block, block)])
        for start in range(0, len(queries), 128):
            scores = queries[start : start + 128] @ columns
            if barred is not None:
                scores[barred(slice(start, start + 128), slice(first, first + _BLOCK))] = -np.inf
            top = scores.argmax(axis=1)
            score = scores[np.arange(len(top)), top]
            better = np.flatnonzero(score > best[start : start + 128])
            best[start + better], nearest[start + better] = score[better], first + top[better]
    return nearest
