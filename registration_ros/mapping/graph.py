"""Submaps, the links between them, and the corrections that make the links agree.

Each submap stays in the drive's frame as it was tracked. A link says how that frame had drifted from one submap to
another, so the links along the drive are identities, and only loop closures are not.
"""

from __future__ import annotations

import bisect
import copy
import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.mapping.closure import Scale, find_closure
from registration_ros.mapping.keyframes import Keyframe, Submap
from registration_ros.registration.pose_graph import Edge, optimize, point_information

# Lengths are in cells.
_LINK_DRIFT = 0.5  # what a closure leaves open
_SAME_VIEW, _SAME_PLACE = 15.0, 10.0
_NEGLIGIBLE = 0.15  # a closure is no more exact than this
_VISITS = 2  # that are kept of each place; the second shows what had moved in the first
_TRIES = 2


class Link(NamedTuple):
    T_old_new: np.ndarray
    drift: float  # metres by which it may be off
    closure: bool


class _Anchor(NamedTuple):
    """Ties a point of the drive to a submap that was kept."""

    travelled: float
    submap: int
    link: Link


class Corrections:
    """From the drive's frame to the map's, anywhere along the drive."""

    def __init__(self, travelled: Sequence[float], T_map_drive: Sequence[np.ndarray]) -> None:
        self._travelled, self._T_map_drive = travelled, T_map_drive

    def moved(self, T: np.ndarray) -> Corrections:
        return Corrections(self._travelled, [T @ one for one in self._T_map_drive])

    def pose(self, travelled: float, T_drive_base: np.ndarray) -> np.ndarray:
        """T_map_base, blended between the nearest two corrections so that the path has no steps."""
        after = bisect.bisect(self._travelled, travelled)
        first = self._T_map_drive[max(after - 1, 0)] @ T_drive_base
        if not 0 < after < len(self._travelled):
            return first
        share = (travelled - self._travelled[after - 1]) / (self._travelled[after] - self._travelled[after - 1])
        return first @ se3.exp(share * se3.log(se3.invert(first) @ self._T_map_drive[after] @ T_drive_base))


class Loop(NamedTuple):
    old: Submap
    new: Submap
    metres: float  # of drift that it found


class Graph:
    """Keeps a submap only while its place has had few visits, and so grows with the area."""

    def __init__(self, scale: Scale, drifts: bool, piece: int = 1) -> None:
        """Poses in a prior map do not drift, and need no closures."""
        self.scale, self._drifts, self.piece = scale, drifts, piece
        self.submaps: list[Submap] = []
        self.links: dict[tuple[int, int], Link] = {}  # by old and new submap
        self._anchors: list[_Anchor] = []

    def copy(self) -> Graph:
        twin = copy.copy(self)
        twin.submaps, twin.links, twin._anchors = self.submaps.copy(), self.links.copy(), self._anchors.copy()
        return twin

    @property
    def keyframes(self) -> list[Keyframe]:
        return [keyframe for submap in self.submaps for keyframe in submap.keyframes]

    def add(self, new: Submap, drift: float, closing: bool = True) -> None:
        """`drift` is what may have built up since the last submap."""
        if not self.submaps:
            return self._keep(new, {})
        _, last, behind = self._anchors[-1]
        chain = Link(behind.T_old_new, behind.drift + drift, False)
        routes = self._routes(last, chain)
        found = self._closure(new, routes) if closing and self._drifts else None
        if found:
            routes = self._routes(*found)
        if not self._well_known(new, routes):
            return self._keep(new, {last: chain} | dict([found] if found else []))
        if found and found[0] != last and not {(found[0], last), (last, found[0])} & self.links.keys():
            T = found[1].T_old_new @ se3.invert(chain.T_old_new)
            self.links[found[0], last] = Link(T, chain.drift + found[1].drift, True)
        self._anchors.append(_Anchor(new.travelled, *(found or (last, chain))))

    def _keep(self, new: Submap, links: dict[int, Link]) -> None:
        self.links |= {(old, len(self.submaps)): link for old, link in links.items()}
        self._anchors.append(_Anchor(new.travelled, len(self.submaps), Link(np.eye(4), 0.0, False)))
        self.submaps.append(new)

    def _routes(self, first: int, link: Link) -> dict[int, Link]:
        """From a new submap, which `link` ties to `first`, to every other by the way with the least drift."""
        beside: dict[int, list[tuple[int, Link, bool]]] = {k: [] for k in range(len(self.submaps))}
        for (old, new), step in self.links.items():
            beside[new].append((old, step, False))
            beside[old].append((new, step, True))
        routes, heap = {first: link}, [(link.drift, first)]
        while heap:
            drift, here = heapq.heappop(heap)
            for there, step, backward in beside[here]:
                if there not in routes or drift + step.drift < routes[there].drift:
                    T = (se3.invert(step.T_old_new) if backward else step.T_old_new) @ routes[here].T_old_new
                    routes[there] = Link(T, drift + step.drift, False)
                    heapq.heappush(heap, (routes[there].drift, there))
        return routes

    def _closure(self, new: Submap, routes: dict[int, Link]) -> tuple[int, Link] | None:
        cell, near = self.scale.cell, []
        just_passed = [anchor.submap for anchor in self._anchors[-2:] if not anchor.link.drift]
        for k, route in routes.items():
            gap = float(np.median(_gaps(se3.transform(route.T_old_new, new.foci), self.submaps[k].foci)))
            if gap < _SAME_VIEW * cell + route.drift and k not in just_passed:
                near.append((gap, k))
        for _, k in sorted(near)[:_TRIES]:
            old, (T, drift, _) = self.submaps[k], routes[k]
            guess = se3.invert(old.T_drive_submap) @ T @ new.T_drive_submap
            fitted = find_closure(old, new, guess, drift + 2 * cell, self.scale)
            if fitted is not None:
                return k, Link(old.T_drive_submap @ fitted @ se3.invert(new.T_drive_submap), _LINK_DRIFT * cell, True)
        return None

    def _well_known(self, new: Submap, routes: dict[int, Link]) -> bool:
        visits, radius = np.zeros(len(new.keyframes)), _SAME_PLACE * self.scale.cell
        for k, (T, _, _) in routes.items():
            old, positions = self.submaps[k], se3.transform(T, new.positions)
            if _gaps(positions[:1], old.positions[:1])[0] < 30 * radius:
                views = np.hstack([positions, se3.transform(T, new.foci)])
                visits += _gaps(views, np.hstack([old.positions, old.foci])) < 1.5 * radius
        return bool(visits.min() >= 1 and np.median(visits) >= _VISITS)

    def solve(self) -> tuple[Corrections, list[Loop]]:
        """The first submap stays where it is."""
        poses, cell = [submap.T_drive_submap for submap in self.submaps], self.scale.cell
        edges = [self._edge(old, new, link) for (old, new), link in self.links.items()]
        misses = [se3.separation(poses[e.source], poses[e.target] @ e.T_target_source) for e in edges]
        worst, kept = max((metres + 20 * cell * radians for metres, radians in misses), default=0), [True] * len(edges)
        solved = poses
        if worst > 2 * _NEGLIGIBLE * cell:
            # At first every closure is far off, so the tolerance that tells a false one can only come second.
            solved, _ = optimize(solved, edges, 2 * max(worst, cell))
            solved, kept = optimize(solved, edges, 2 * cell)
        shifts = [after @ se3.invert(before) for before, after in zip(poses, solved, strict=True)]
        corrections = Corrections(
            [anchor.travelled for anchor in self._anchors],
            [shifts[anchor.submap] @ anchor.link.T_old_new for anchor in self._anchors],
        )
        return corrections, [
            Loop(self.submaps[edge.target], self.submaps[edge.source], miss[0])
            for edge, miss, held in zip(edges, misses, kept, strict=True)
            if edge.uncertain and held
        ]

    def _edge(self, old: int, new: int, link: Link) -> Edge:
        source, points = self.submaps[new], self.submaps[new].rays(200)[:, :3].astype(float)
        weight = 100 / len(points) * min(1.0, _LINK_DRIFT * self.scale.cell / max(link.drift, 1e-9))
        T = se3.invert(self.submaps[old].T_drive_submap) @ link.T_old_new @ source.T_drive_submap
        return Edge(new, old, T, weight * point_information(points), link.closure)


def _gaps(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each row to the nearest of the others."""
    return np.linalg.norm(rows[:, None] - others, axis=2).min(axis=1)
