"""From a finished graph to its maps: the site's, new or brought up to date, and one of each piece that is left over."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.voxels import voxelize
from registration_ros.localization.belief import Hint
from registration_ros.localization.follower import shifted
from registration_ros.mapping.corrections import Corrections
from registration_ros.mapping.floor_plan import OBSTACLE_HEIGHTS, FloorPlan, above_floor, floor_plan
from registration_ros.mapping.fusion import fuse, seen_through, sightings
from registration_ros.mapping.graph import Graph
from registration_ros.mapping.joining import finish, metres_of, pieces_of
from registration_ros.mapping.keyframes import Placed
from registration_ros.mapping.levelling import level
from registration_ros.mapping.mapper import Drive
from registration_ros.mapping.polishing import polish
from registration_ros.mapping.solver import WORLD
from registration_ros.mapping.updating import OldMap, changes, repainted

SHORTEST = 1.0  # metres of driving that make a map


class SiteMap(NamedTuple):
    name: str  # of its files
    points: np.ndarray
    plan: FloorPlan
    voxel: float
    piece: np.ndarray  # its submaps
    corrections: Corrections
    levelled: bool
    cleared: int  # points of this drive that other rays saw through
    added: np.ndarray  # these two against the old map
    removed: np.ndarray


class Atlas(NamedTuple):
    graph: Graph
    maps: list[SiteMap]  # the site's first; none if no piece lies in the old map
    old: OldMap | None


def build_maps(drive: Drive, old: OldMap | None = None, hint: Hint | None = None) -> Atlas:
    """`hint` is where the drive began in the old map."""
    graph = drive.whole()
    finish(
        graph, old and old.prior, hint and old and hint._replace(T_map_base=shifted(hint.T_map_base, -old.prior.origin))
    )
    first, *others = pieces_of(graph)
    if old is not None and not any(edge.old == WORLD for edge in graph.network.edges):
        return Atlas(graph, [], old)
    polish(graph, first)
    pieces = [first, *(piece for piece in others if metres_of(graph, piece) >= SHORTEST)]
    names = ["map", *(f"piece_{number}" for number in range(2, len(pieces) + 1))]
    maps = [
        _build(
            name, graph, piece, drive.T_map_odometer if piece[0] == 0 else np.eye(4), old if piece is first else None
        )
        for name, piece in zip(names, pieces, strict=True)
    ]
    return Atlas(graph, maps, old)


def _build(name: str, graph: Graph, piece: np.ndarray, T_map_odometer: np.ndarray, old: OldMap | None) -> SiteMap:
    first, cell = graph.submaps[piece[0]], graph.cell_of(piece)
    flat, upright = first.kind.flat, any(one.up.any() for k in piece for one in graph.submaps[k].keyframes)
    T_map_graph = T_map_odometer @ first.T_odometer_submap @ se3.invert(graph.poses[piece[0]])
    if old is not None:
        T_map_graph = shifted(np.eye(4), old.prior.origin)
    voxel, base_height, corrections = _voxel(cell, flat), 0.0, Corrections(graph, piece, T_map_graph)
    if upright and not flat:
        T_level_map, base_height = level(corrections.placed(), cell)
        if height := T_map_odometer[2, 3]:  # given with the initial pose
            T_level_map[2, 3] += height - base_height
        corrections = corrections if old else Corrections(graph, piece, T_level_map @ T_map_graph)
    placed = corrections.placed()
    # Near the origin for float32's sake, and with the floor in the middle of a layer of voxels.
    start = placed[0][1][:3, 3]
    origin = np.array([*np.round(start[:2]), start[2] - base_height - voxel / 2])
    if flat and old is not None and old.plan is not None:  # on the old grid's cells, so that no wall shifts
        voxel, corner = old.plan.resolution, old.plan.corner
        origin = np.array([*(corner + voxel * np.round((start[:2] - corner) / voxel)), start[2] - voxel / 2])
    placed = [(one, shifted(T, -origin)) for one, T in placed]

    seen = fuse(placed, voxel)
    hits, passes = sightings(seen, voxel, placed)
    wanted = ~seen_through(seen, voxel, hits, passes, flat)
    if flat:
        wanted &= ~_fringe(seen, voxel, hits)
    points, added, removed = seen[wanted], seen[:0], seen[:0]
    # Cells finer than the points are apart would leave holes in the walls.
    resolution, top = max(voxel, 0.05), math.inf if flat else OBSTACLE_HEIGHTS[1] - base_height
    if old is None:
        plan = floor_plan(*_standing_and_floor(points, placed, base_height, voxel, flat), placed, resolution, top, None)
    else:
        old = old.moved(-origin, voxel / 2 if flat else None)
        lasting = (hits[wanted] > 1) | _in_company(points, voxel)
        kept, added, removed = changes(old, points[lasting], voxel, placed)
        points, resolution = np.vstack([kept, added]), max(resolution, 0 if flat else round(old.prior.surface.size, 2))
        obstacles, floor = _standing_and_floor(points, placed, base_height, voxel, flat)
        plan = floor_plan(obstacles, floor[: 0 if old.plan else None], placed, resolution, top, old.plan)
        if old.plan is not None:
            before = _standing_and_floor(old.points, placed, base_height, voxel, flat)[0]
            plan = repainted(old, plan, before, added, removed, floor)
    points = points + origin
    if flat:
        points[:, 2] = start[2]
    plan, levelled = plan._replace(corner=plan.corner + origin[:2]), old is None and (upright or flat)
    cleared = int(np.count_nonzero(~wanted))
    return SiteMap(name, points, plan, voxel, piece, corrections, levelled, cleared, added + origin, removed + origin)


def _standing_and_floor(
    points: np.ndarray, placed: Placed, base_height: float, voxel: float, flat: bool
) -> tuple[np.ndarray, np.ndarray]:
    if flat or not len(points):
        return points, points[:0]
    heights = above_floor(points, placed, base_height)
    obstacles = points[(heights > OBSTACLE_HEIGHTS[0]) & (heights < OBSTACLE_HEIGHTS[1])]
    return obstacles[_in_company(obstacles, voxel)], points[np.abs(heights) <= OBSTACLE_HEIGHTS[0]]


def _voxel(cell: float, flat: bool) -> float:
    """About half a cell, and a size that the occupancy grid's cells are whole multiples of."""
    return 0.05 if flat else 0.05 * 2.0 ** round(math.log2(cell / 0.075))


def _fringe(points: np.ndarray, voxel: float, hits: np.ndarray) -> np.ndarray:
    """A scanner hits each wall so often that its noise would fill the cells on both sides, and narrow every door."""
    most = np.zeros(len(points))
    for shift in (0, 1):
        regions = voxelize(points + shift * voxel, 3 * voxel)[1]
        peaks = np.zeros(regions.max() + 1)
        np.maximum.at(peaks, regions, hits)
        most = np.maximum(most, peaks[regions])
    return hits < 0.35 * most


def _in_company(points: np.ndarray, voxel: float) -> np.ndarray:
    """A speck of dust that no ray happened to cross would close a lane to the planner."""
    kept = np.zeros(len(points), bool)
    for shift in (0, 2):
        regions = voxelize(points + shift * voxel, 4 * voxel)[1]
        kept |= np.bincount(regions)[regions] >= 3
    return kept
