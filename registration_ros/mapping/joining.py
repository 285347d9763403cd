"""Finds where a piece of a drive lies in another piece, or in an old map, with nothing to go by but the scans.

One place may have a look-alike, so a search only proposes. The whole piece is then followed through the other map
from there, and joins it if nearly all that they share agrees.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.localization.belief import Hint
from registration_ros.localization.follower import shifted
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.search import Search
from registration_ros.mapping.closure import LOCAL, Closure, Guess, find_closure, query_of
from registration_ros.mapping.fusion import fuse
from registration_ros.mapping.graph import Graph
from registration_ros.mapping.keyframes import rays_of
from registration_ros.mapping.network import Network
from registration_ros.mapping.solver import WORLD, Edge

_STRETCH = 3  # submaps in a search's query
_QUERY_POINTS, _FREE_RAYS = 4000, 300_000
_SHORTEST, _SHORTEST_VIEWS = 15.0, 5  # metres, or typical ranges: less may be one of many like rooms
_LEAST_AGREEING = 3  # submaps, of a piece that has so many
_MOST_DENYING = 0.25  # for each that agrees
_KNOWN, _DENYING = 0.7, 0.5  # shares: of a submap that is in mapped space; and of that, on the map

Found = dict[int, tuple[Closure, Guess]]


def finish(graph: Graph, old: PriorMap | None = None, hint: Hint | None = None) -> None:
    """Joins all that overlaps, closes what can be closed now, and solves. `hint` is for the first submap's odometer."""
    graph.network = Network(edge for edge in graph.network.edges if edge.firm)
    graph.solve()
    for piece in pieces_of(graph) if old is not None else ():
        assert old is not None
        _tie(graph, piece, _locate(graph, piece, old, hint if piece[0] == 0 else None), None, np.zeros(3))
    done: set[int] = set()
    while len(pieces := [piece for piece in pieces_of(graph) if piece[0] not in done]) > 1:
        base, *others = pieces
        prior = _prior_of(graph, base)
        joined = [prior and _tie(graph, one, _locate(graph, one, prior, None), base, prior.origin) for one in others]
        done |= set() if any(joined) else {base[0]}
    retried, graph.unclosed = sorted(graph.unclosed), set()
    for node in retried:
        if graph.submaps[node].keyframes:
            graph.close(node)
    graph.solve()


def pieces_of(graph: Graph) -> list[np.ndarray]:
    """The submaps of each: first the piece that is tied to WORLD, if any is, and then the longest."""
    labels = graph.network.labels(len(graph.submaps))
    pieces = [np.flatnonzero(labels[:-1] == label) for label in np.unique(labels[:-1])]
    return sorted(pieces, key=lambda piece: (labels[piece[0]] != labels[WORLD], -metres_of(graph, piece), -len(piece)))


def metres_of(graph: Graph, piece: np.ndarray) -> float:
    return sum(max(graph.submaps[k].metres - graph.submaps[k].unseen, 0.0) for k in piece)


def search_for(graph: Graph, node: int, prior: PriorMap, stretch: int, hint: Hint | None = None) -> Search:
    kind = graph.submaps[node].kind
    query = query_of(graph.stretch(node, stretch), prior.surface.size, kind.flat, _QUERY_POINTS)
    return Search(prior, query, kind.flat, kind.upright, hint)


def _prior_of(graph: Graph, piece: np.ndarray) -> PriorMap | None:
    """None if there is too little of it."""
    placed, flat = graph.placed(piece), graph.submaps[piece[0]].kind.flat
    cell = graph.cell_of(piece) / (2 - flat)
    lever = float(np.median([graph.submaps[k].middle.lever for k in piece]))
    if not placed or metres_of(graph, piece) < min(_SHORTEST, _SHORTEST_VIEWS * lever):
        return None
    rays = rays_of(placed, _FREE_RAYS)
    free = rays[:, :3] + np.random.default_rng(0).random((len(rays), 1)) * (rays[:, 4:7] - rays[:, :3])
    try:
        return PriorMap.build(fuse(placed, cell / 2), Settings(map_resolution=cell), flat, free=free if flat else None)
    except InputError:
        return None


def _locate(graph: Graph, piece: np.ndarray, prior: PriorMap, hint: Hint | None) -> Found:
    """The submaps that lie in the map, or none."""
    seeds = [k for k in piece if graph.submaps[k].keyframes]
    seeds = seeds[min(_STRETCH, len(seeds)) - 1 : -1 : _STRETCH] + seeds[-1:]
    # Drives most often meet at their ends. After those come ever finer steps.
    order = sorted(range(len(seeds)), key=lambda n: -math.inf if n in (0, len(seeds) - 1) else -(n & -n))
    denied: list[np.ndarray] = []
    for seed in (int(seeds[n]) for n in order):
        hinted = hint and seed == seeds[0] and graph.submaps[seed].kind.odometer == 0
        T = graph.submaps[seed].T_odometer_submap
        near = hint._replace(T_map_base=hint.T_map_base @ T) if hint and hinted else None
        belief = search_for(graph, seed, prior, _STRETCH, near).run()[0]
        if not belief.certain:
            continue
        T = belief.places[0].fit.T_target_source
        if any(se3.separation(shift @ graph.poses[seed], T)[0] < LOCAL * prior.surface.size for shift in denied):
            continue
        if found := _follow(graph, len(piece), prior, seed, T):
            return found
        denied.append(T @ se3.invert(graph.poses[seed]))
    return {}


def _follow(graph: Graph, size: int, prior: PriorMap, seed: int, T_prior_seed: np.ndarray) -> Found:
    """Outward from the seed, always to the submap whose pose in the map is known best."""
    beside, cell = defaultdict(list), prior.surface.size
    for edge in graph.network.edges:
        beside[edge.old].append((edge.new, edge))
        beside[edge.new].append((edge.old, edge))
    found: Found = {}
    heap, reached, denying = [(cell, 0.0, seed, seed)], {WORLD: np.eye(4)}, 0
    while heap:
        metres, radians, node, previous = heapq.heappop(heap)
        if node in reached:
            continue
        T = reached.get(previous, T_prior_seed) @ se3.invert(graph.poses[previous]) @ graph.poses[node]
        if graph.submaps[node].keyframes:
            query = query_of(graph.stretch(node, _STRETCH if metres > LOCAL * cell else 1), cell, prior.flat)
            closure = find_closure(prior, query, guess := Guess(T, metres, radians))
            evidence = closure.evidence
            if closure.holds and (closure.fixed or closure.expected):
                found[node], T = (closure, guess), closure.T_target_query
                metres, radians = (cell / 2, 0.0) if closure.fixed else (metres, radians)
            if evidence.cover > _KNOWN * evidence.share:
                denying += closure.contradicted or evidence.share < _DENYING
        reached[node] = T
        for other, edge in beside[node]:
            heapq.heappush(heap, (metres + edge.metres, radians + edge.radians, other, node))
    agreeing = sum(closure.evidence.share >= _DENYING and not closure.contradicted for closure, _ in found.values())
    return found if agreeing >= min(_LEAST_AGREEING, size) and denying <= _MOST_DENYING * agreeing else {}


def _tie(graph: Graph, piece: np.ndarray, found: Found, base: np.ndarray | None, origin: np.ndarray) -> bool:
    """To the nearest submaps of `base`, or else to WORLD. `origin` is that of the map that it was found in."""
    if not found:
        return False
    seed, (closure, _) = next(iter(found.items()))
    graph.poses[piece] = shifted(closure.T_target_query, origin) @ se3.invert(graph.poses[seed]) @ graph.poses[piece]
    edges: list[Edge] = []
    for node, (closure, guess) in found.items():
        edge = graph.edge(WORLD, node, closure, guess.metres, guess.radians)
        edge = edge._replace(T_old_new=shifted(edge.T_old_new, origin))
        if base is not None:
            old = int(base[np.linalg.norm(graph.poses[base, :3, 3] - edge.T_old_new[:3, 3], axis=1).argmin()])
            edge = edge._replace(old=old, T_old_new=se3.invert(graph.poses[old]) @ edge.T_old_new)
        edges.append(edge)
    graph.network.extend(edges)
    graph.solve(len(edges))
    graph.unclosed |= set(piece.tolist()) - found.keys()
    return True
