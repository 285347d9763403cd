"""Submaps, the motions between them, and their poses. Each new submap is looked for among the earlier ones."""

from __future__ import annotations

import copy
import math
from collections import OrderedDict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.localization.prior_map import PriorMap
from registration_ros.mapping.closure import LOCAL, Closure, Guess, covariance_of, find_closure, query_of, target_of
from registration_ros.mapping.keyframes import Placed, Submap
from registration_ros.mapping.network import Network
from registration_ros.mapping.solver import WORLD, Edge, adjoint, solve

DRIFT = 0.02  # the most that a metre adds where the scans fix the pose
_BLOCK = 3  # submaps that share one target
_RECENT = 4  # submaps, which the odometer still remembers
_KEPT_TARGETS = 6
_SAME_PLACE = 15  # cells, of the base and of the middle of its view
_VISITS = 2  # that are kept of a place in 3D, and twice that in 2D; a later one shows what had moved in the first
_PLAIN_OVERLAP = 0.7  # with which a closure over a long drift needs no second one
_WHEELS_ALONE = 0.5  # metres of doubt, up to which odometry may join what the scans neither confirm nor deny
_SLIP = 2.5, 0.4  # metres and radians, by which the odometer may have slipped unawares where two visits differ
_FAR = 1e3  # metres


class Jump(NamedTuple):
    """A closure that waits for a second one."""

    edge: Edge
    T_true_drifted: np.ndarray


class Graph:
    """Keeps a submap's rays only while its place has had few visits, and so grows with the area."""

    def __init__(self) -> None:
        self.submaps: list[Submap] = []
        self.poses = np.zeros((0, 4, 4))
        self.network = Network()
        self.before: list[int | None] = []  # each submap's forerunner in its odometer
        self.unclosed: set[int] = set()  # submaps that found no closure while their drift was large
        self.at_odds: set[int] = set()  # of those, the ones that came to the same spot and contradict it
        self.largest_drift = 0.0  # that a closure found, in metres
        self._foci, self._kept = np.zeros((0, 3)), np.zeros(0, bool)
        self._last: dict[int, int] = {}  # by odometer
        self._jump: Jump | None = None
        self._targets: OrderedDict[tuple[int, ...], PriorMap] = OrderedDict()

    def copy(self) -> Graph:
        twin = copy.copy(self)
        twin.__dict__ = {name: copy.copy(value) for name, value in vars(self).items()} | {"_targets": OrderedDict()}
        return twin

    def placed(self, nodes: Iterable[int]) -> Placed:
        return [(one, self.poses[k] @ T) for k in nodes for one, T in self.submaps[k].placed_in(self.submaps[k])]

    def keep_only(self, nodes: Collection[int]) -> None:
        """Drops the rays of all other submaps."""
        self.submaps[:] = [one if k in nodes else one._replace(keyframes=()) for k, one in enumerate(self.submaps)]
        self._kept &= np.isin(np.arange(len(self.submaps)), list(nodes))
        self._targets.clear()

    def cell_of(self, nodes: Iterable[int]) -> float:
        return float(np.median([self.submaps[k].kind.cell for k in nodes]))

    def stretch(self, node: int, count: int) -> Placed:
        """A submap's keyframes with those of its forerunners, in its frame."""
        placed, k = [], node
        for _ in range(count):
            placed += self.submaps[k].placed_in(self.submaps[node])
            if (k := self.before[k]) is None:  # type: ignore[assignment]
                break
        return placed

    def add(self, submap: Submap, closing: bool = True) -> None:
        new, last = len(self.submaps), self._last.get(submap.kind.odometer)
        self.submaps.append(submap)
        self.before.append(last)
        self._last[submap.kind.odometer] = new
        self._foci, self._kept = np.vstack([self._foci, submap.middle.focus]), np.append(self._kept, True)
        links = [self._chain(last, new)] if last is not None else []
        links += [self._bridge(new)] if submap.bridge else []
        pose = self.poses[links[0].old] @ links[0].T_old_new if links else submap.T_odometer_submap
        self.poses = np.vstack([self.poses, pose[None]])
        self.network.extend(link for link in links if link.firm)
        if submap.bridge:
            self._cross(links[-1], submap.bridge.reliable)
        if not closing:
            self.unclosed.add(new)
        elif self.close(new) and self._well_known(new):
            self.submaps[new], self._kept[new] = submap._replace(keyframes=()), False

    def _chain(self, old: int, new: int) -> Edge:
        """Half of each one's drift lies between their middles."""
        first, second = self.submaps[old], self.submaps[new]
        A = adjoint(se3.invert(second.T_odometer_submap))
        covariance, metres, radians = ((a + b) / 2 for a, b in zip(first.drift, second.drift, strict=True))  # type: ignore[operator]
        T = se3.invert(first.T_odometer_submap) @ second.T_odometer_submap
        return Edge(old, new, T, np.linalg.inv(A @ covariance @ A.T), metres, radians)

    def _bridge(self, new: int) -> Edge:
        first, second = self.submaps[new - 1], self.submaps[new]
        assert second.bridge is not None
        T_before_after, (covariance, metres, radians), *_ = second.bridge
        T_submap_start = se3.invert(second.T_odometer_submap) @ second.keyframes[0].T_odometer_base
        A, arm = adjoint(T_submap_start), float(np.linalg.norm(T_submap_start[:3, 3]))
        T = se3.invert(first.T_odometer_submap) @ T_before_after @ second.T_odometer_submap
        metres += arm * radians + (first.drift.metres + second.drift.metres) / 2
        return Edge(new - 1, new, T, np.linalg.inv(A @ covariance @ A.T), metres, radians, firm=False)

    def _cross(self, bridge: Edge, reliable: bool) -> None:
        """A bridge that the scans on its two sides deny is dropped, since the vehicle was moved."""
        old, new = bridge[:2]
        if not (stretch := self.stretch(old, _BLOCK + 1)):
            return self.network.extend([bridge])
        kind = self.submaps[old].kind
        target, query = target_of(stretch, kind.cell, kind.flat), query_of(self.stretch(new, 1), kind.cell, kind.flat)
        found = find_closure(target, query, Guess(bridge.T_old_new, bridge.metres, bridge.radians))
        if found.contradicted:
            return None
        self.network.extend([bridge._replace(firm=reliable and bridge.metres < _WHEELS_ALONE)])
        if found.holds and (found.fixed or reliable):
            self.accept([self.edge(old, new, found, bridge.metres, bridge.radians)._replace(closure=False)])
        return None

    def edge(self, old: int, new: int, found: Closure, metres: float, radians: float) -> Edge:
        """A closure that leaves an axis open leaves the drift too."""
        submap = self.submaps[new]
        cell, lever = submap.kind.cell, submap.middle.lever
        information = np.linalg.inv(covariance_of(found.evidence.fit, cell, lever, _FAR))
        limits = (cell / 2, cell / 2 / lever) if found.fixed else (metres, radians)
        return Edge(old, new, found.T_target_query, information, *limits, closure=True)

    def close(self, new: int) -> bool:
        """Tries the nearest submap across a long drift, and then the nearest of the others."""
        submap, cell = self.submaps[new], self.submaps[new].kind.cell
        self.at_odds.discard(new)
        drifts, ways = self.network.drifts_from(new, len(self.submaps))
        drifts = drifts[:-1]
        apart, between = self._gaps(new)
        gaps = between + apart / 4
        # The way there must be a detour, or the odometer has done all that a closure could.
        near = self._kept & (gaps < submap.middle.lever + drifts) & (drifts > 2 * DRIFT * apart) & np.isfinite(drifts)
        near[max(new - _RECENT, 0) : new + _RECENT + 1] = False
        long = drifts > LOCAL * cell + 2 * DRIFT * apart
        for among in (near & long, near & ~long):
            if among.any():
                old = int(np.where(among, gaps, np.inf).argmin())
                metres, radians = float(drifts[old]), self.network.turn_along(ways, old)
                if self._try(old, new, metres, radians):
                    return True
                if new in self.at_odds and self._try(old, new, metres + _SLIP[0], radians + _SLIP[1]):
                    return True
                if long[old]:
                    self.unclosed.add(new)
        return False

    def _gaps(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """To every submap: between the bases, and between the middles of their views."""
        positions = self.poses[:, :3, 3]
        foci = positions + np.einsum("nij,nj->ni", self.poses[:, :3, :3], self._foci)
        return np.linalg.norm(positions - positions[node], axis=1), np.linalg.norm(foci - foci[node], axis=1)

    def _try(self, old: int, new: int, metres: float, radians: float) -> bool:
        kind, submap = self.submaps[old].kind, self.submaps[new]
        first, target = self._target(old, new)
        long = metres > LOCAL * kind.cell
        query = query_of(self.stretch(new, 1 + (_BLOCK - 1) * long), kind.cell, kind.flat)
        T_first_old = se3.invert(self.submaps[first].T_odometer_submap) @ self.submaps[old].T_odometer_submap
        T = se3.invert(self.poses[old]) @ self.poses[new]
        others = (T_first_old @ _on_ground_of(T),) if long and kind.upright and not kind.flat else ()
        found = find_closure(target, query, Guess(T_first_old @ T, metres, radians), others)
        differs = found.contradicted and not (found.expected and found.overlaps)
        if long and differs and self._gaps(new)[1][old] < submap.middle.lever / 2:
            self.at_odds.add(new)
        if not found.holds or not (found.fixed or found.expected):
            return False
        edge = self.edge(old, new, found, metres, radians)
        edges = [edge._replace(T_old_new=se3.invert(T_first_old) @ edge.T_old_new)]
        T_map_new = self.poses[old] @ edges[0].T_old_new
        jump = math.dist(T_map_new[:3, 3], self.poses[new, :3, 3])
        if jump > LOCAL * kind.cell and found.evidence.cover < _PLAIN_OVERLAP:
            waiting, self._jump = self._jump, Jump(edges[0], T_map_new @ se3.invert(self.poses[new]))
            if waiting is None or waiting.edge.new == new or abs(waiting.edge.new - new) > 2 * _BLOCK:
                return False
            apart, turned = se3.separation(waiting.T_true_drifted @ self.poses[new], T_map_new)
            if apart + turned * submap.middle.lever > LOCAL * kind.cell:
                return False
            edges.append(waiting.edge)
        self.largest_drift = max(self.largest_drift, jump)
        self.at_odds.discard(new)
        self.accept(edges)
        return True

    def _target(self, old: int, new: int) -> tuple[int, PriorMap]:
        """Of the submaps around an old one, and the one whose frame it is in."""
        start, kind = old // _BLOCK * _BLOCK, self.submaps[old].kind
        around = range(max(start - 1, 0), min(start + _BLOCK + 1, len(self.submaps)))
        nodes = tuple(k for k in around if self.submaps[k].kind == kind and abs(k - new) > _BLOCK)
        if nodes not in self._targets:
            placed = [pair for k in nodes for pair in self.submaps[k].placed_in(self.submaps[nodes[0]])]
            self._targets[nodes] = target_of(placed, kind.cell, kind.flat)
        self._targets.move_to_end(nodes)
        if len(self._targets) > _KEPT_TARGETS:
            self._targets.popitem(last=False)
        return nodes[0], self._targets[nodes]

    def accept(self, edges: list[Edge]) -> None:
        """A small correction only moves the new submap. A large one is spread over the whole graph at once."""
        self.network.extend(edges)
        old, new, T_old_new = edges[0][:3]
        submap, T = self.submaps[new], T_old_new if old == WORLD else self.poses[old] @ T_old_new
        metres, radians = se3.separation(T, self.poses[new])
        if len(edges) > 1 or metres + radians * submap.middle.lever > LOCAL / 2 * submap.kind.cell:
            self.solve(len(edges), 4)
            self._jump = None
        elif new == len(self.submaps) - 1:
            self.poses[new] = T

    def _well_known(self, new: int) -> bool:
        submap = self.submaps[new]
        radius = _SAME_PLACE * submap.kind.cell
        apart, between = self._gaps(new)
        near = np.flatnonzero((self._kept & (apart < 3 * radius) & (between < 3 * radius))[: max(new - _RECENT, 0)])
        if not len(near):
            return False
        views, earlier = _views(self.placed([new])), _views(self.placed(near))
        same = np.linalg.norm(views[:, None] - earlier, axis=2) < radius
        begins = ~np.pad(same, ((0, 0), (1, 0)))[:, :-1]  # a visit is a run of keyframes with much the same view
        begins[:, 1:] |= np.linalg.norm(np.diff(earlier, axis=0), axis=1) > radius
        visits = (same & begins).sum(axis=1)
        return bool(visits.min() >= 1 and np.median(visits) >= _VISITS * (1 + submap.kind.flat))

    def solve(self, believed: int = 0, rounds: int = 12) -> None:
        """The first submap of each piece stays where it is, unless the piece is tied to WORLD."""
        labels, flat = self.network.labels(len(self.submaps), guessed=True), self.submaps[0].kind.flat
        loose = labels[:-1] != labels[WORLD]  # an old map has its own idea of level
        ups = np.array([one.middle.up / one.middle.up_doubt for one in self.submaps]) * (loose[:, None] & (not flat))
        firsts = [int(k) for k in np.unique(labels[:-1], return_index=True)[1] if loose[k]]
        pins = []
        for k in firsts:
            information, up = np.eye(6) * 1e8, self.poses[k, 2, :3]
            if ups[labels[:-1] == labels[k]].any():
                information[3:, 3:] = 1e8 * np.outer(up, up) + np.eye(3)
            pins.append(Edge(WORLD, k, self.poses[k].copy(), information, 0.0, 0.0))
        self.poses = solve(self.poses, pins + self.network.edges, ups, flat, believed, rounds)


def _on_ground_of(T_old_new: np.ndarray) -> np.ndarray:
    """Height and tilt drift too, but a vehicle that comes back most likely stands on the same ground."""
    x, y, _, _, _, yaw = se3.to_xyz_rpy(T_old_new)
    return se3.from_xyz_rpy([x, y, 0, 0, 0, yaw])


def _views(placed: Placed) -> np.ndarray:
    return np.array([(*T[:3, 3], *se3.transform(T, one.focus)) for one, T in placed])
