"""Finds a map's place in another: a made-up vehicle drives through one, and the localizer follows it in the other."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

from registration_ros.config.settings import Settings
from registration_ros.fitting.floor import ground_under
from registration_ros.fitting.surface_icp import align, as_source, loose_prior, usual_noise
from registration_ros.geometry import se3
from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.samples import some_of
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.localization.estimate import Estimate, State
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud, Transform
from registration_ros.localization.prior_map import PriorMap
from registration_ros.mapping.floor_plan import OBSTACLE_HEIGHTS, FloorPlan
from registration_ros.registration.kabsch import fit_pairs

_STEP, _PERIOD_NS, _MOST_SCANS = 0.4, 200_000_000, 500  # 2 m/s, for up to 200 m
_CELL, _MOST_CELLS = 0.2, 1_000_000  # of the grid in which the route is found
_CLEARANCE = 0.4
_RANGE, _HEIGHT, _VOXEL = 30.0, 1.2, 0.07
_COLUMNS, _ROWS = 360, 36  # of the sensor, which sees 45° up and down
_ARM = 5.0  # metres: a pose's turn counts as a shift of what lies this far from it
_ONE_PLACE = 0.5  # metres within which the poses must agree, or else as a share of the route:
_DRIFT = 0.02
_FEWEST_POSES, _LEAST_SHARE = 5, 0.5
_SMOOTHED = 25  # poses, about 10 m
_ON_MAP, _MAPPED = 0.15, 1.5  # metres from the other map's nearest point


class Placement(NamedTuple):
    T_other_map: np.ndarray
    apart: float  # metres that the two maps then differ by along the route, seen from above
    share: float  # of its obstacles that the other map has too, where both have anything


class NotPlaced(Exception):
    """The map has no certain place in the other one. The message says why."""


def route_through(plan: FloorPlan) -> np.ndarray:
    """Rows of x and y: the longest way through the free space, away from the walls."""
    group = max(1, round(_CELL / plan.resolution), math.ceil(math.sqrt(plan.free.size / _MOST_CELLS)))
    free, occupied, cell = plan.free, plan.occupied, group * plan.resolution
    for axis in (0, 1):
        free, occupied = (np.maximum.reduceat(m, np.arange(0, m.shape[axis], group), axis) for m in (free, occupied))
    clearance = cell * ndimage.distance_transform_edt(np.pad(free & ~occupied, 1))
    if not clearance.any():
        return np.zeros((0, 2))
    rooms = ndimage.label(clearance >= min(_CLEARANCE, clearance.max()))[0]
    cells = np.flatnonzero(rooms == np.bincount(rooms.ravel())[1:].argmax() + 1)
    width, index = clearance.shape[1], np.full(clearance.size, -1)
    index[cells] = np.arange(len(cells))
    neighbours = index[cells[:, None] + (1, width, width + 1, width - 1)]
    starts, ways = np.nonzero(neighbours >= 0)
    lengths = np.where(ways < 2, 1, math.sqrt(2))
    edges, shape = (starts, neighbours[starts, ways]), (len(cells),) * 2
    plain, end = sparse.csr_matrix((lengths, edges), shape), 0
    for _ in range(2):
        start, end = end, int(dijkstra(plain, False, end).argmax())
    central = sparse.csr_matrix((lengths / np.minimum(clearance.flat[cells[starts]], 2.0), edges), shape)
    before, way = dijkstra(central, False, start, return_predecessors=True)[1], [end]
    while way[-1] != start:
        way.append(before[way[-1]])
    corners = (np.column_stack(np.divmod(cells[way], width))[:, ::-1] - 0.5) * cell + plan.corner
    corners = ndimage.uniform_filter1d(corners, 5, axis=0, mode="nearest")
    along = np.append(0, np.cumsum(np.hypot(*np.diff(corners, axis=0).T)))
    count = min(max(int(along[-1] / _STEP), 4 * _FEWEST_POSES), _MOST_SCANS)
    reach = min(along[-1], count * _STEP)
    at = (along[-1] - reach) / 2 + np.linspace(0, reach, count)
    return np.column_stack([np.interp(at, along, corners[:, axis]) for axis in (0, 1)])


def _seen(offsets: np.ndarray, flat: bool) -> np.ndarray:
    """The nearest point in each direction, as a cloud's rows in a random order."""
    x, y, z = offsets.T
    level, columns = np.hypot(x, y), 2 * _COLUMNS if flat else _COLUMNS
    order = np.flatnonzero((level < _RANGE) & (np.abs(z) < level))
    order = order[np.argsort(-level[order])]
    column = ((np.arctan2(y[order], x[order]) / math.tau + 0.5) * columns).astype(np.int64) % columns
    row = ((np.arctan2(z[order], level[order]) / math.pi * 2 + 0.5) * _ROWS).astype(np.int64)
    nearest = np.full((_ROWS + 1, columns), -1)
    nearest[row, column] = order  # the last one stays
    chosen = nearest[nearest >= 0]
    return np.pad(offsets[chosen if flat else np.random.default_rng(0).permutation(chosen)], ((0, 0), (0, 1)))


def _drive(points: np.ndarray, flat: bool, route: np.ndarray, localizer: Localizer) -> list[Estimate]:
    """The vehicle never turns, and its odometry is its place along the route."""
    height, estimates = 0.0 if flat else _HEIGHT, []
    points = voxel_centroids(points - route[0], _VOXEL / (1 + flat)).astype(np.float32)
    points = points[np.argsort(points[:, 0])]
    localizer.add_transform(Transform("base_link", "sensor", 0, (0, 0, height or _HEIGHT / 4, 0, 0, 0, 1)), True)
    for k, place in enumerate(route - route[0], 1):
        near = points[slice(*np.searchsorted(points[:, 0], (place[0] - _RANGE, place[0] + _RANGE)))]
        scan = _seen(near - (place + np.array([0, 0, height])).astype(np.float32), flat)
        localizer.add_transform(Transform("odom", "base_link", k * _PERIOD_NS, (*place, 0, 0, 0, 1)))
        if len(scan):
            localizer.add_cloud(Cloud(k * _PERIOD_NS, "sensor", scan, flat))
        estimates += localizer.poll()
    return estimates + localizer.flush()


def place(points: np.ndarray, flat: bool, plan: FloorPlan, other: PriorMap, guess: np.ndarray | None) -> Placement:
    """`points` and `plan` are of a map that is about level. `guess`, good to a metre, tells like places apart."""
    route = route_through(plan)
    if not len(route):
        raise NotPlaced("the map has no free space to look from")
    ground = points[:1, 2].repeat(len(route)) if flat else ground_under(points, route)
    route = np.column_stack([route, ndimage.uniform_filter1d(ndimage.median_filter(ground, _SMOOTHED), _SMOOTHED)])
    localizer = Localizer(Settings(), other)
    if guess is not None:
        localizer.set_initial_pose(guess @ se3.from_xyz_rpy([*route[0], 0, 0, 0]))
    estimates = _drive(points, flat, route, localizer)
    tracked = [e for e in estimates if e.state is State.TRACKING]
    found = [(route[e.stamp_ns // _PERIOD_NS - 1], e.T_map_base) for e in tracked if e.T_map_base is not None]
    if len(found) < _FEWEST_POSES:
        doubtful = any(e.state is State.AMBIGUOUS or e.state.trusted for e in estimates)
        raise NotPlaced("no place fits beyond doubt" if doubtful else "no place fits")
    arms = _ARM * np.array([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)])
    ours, theirs = (
        np.vstack([at + arms for at, _ in found]),
        np.vstack([se3.transform(T, arms) for _, T in found]),
    )
    axes, T = [0, 1] if flat or other.flat else [0, 1, 2], np.eye(4)
    T[np.ix_([*axes, 3], [*axes, 3])] = fit_pairs(ours[:, axes], theirs[:, axes], np.ones(len(ours)))
    offsets = (se3.transform(T, ours) - theirs).reshape(-1, len(arms), 3).mean(axis=1)[:, :2]
    if (worst := np.linalg.norm(offsets, axis=1).max()) > max(_ONE_PLACE, _DRIFT * _STEP * len(found) / 2):
        raise NotPlaced(f"its parts fit in places that disagree by {worst:.1f} m")
    apart = np.linalg.norm(ndimage.median_filter(offsets, (_SMOOTHED, 1)), axis=1).max()
    if len(axes) == 3:
        T = _polished(points, T, other)
    share = _share_on(se3.transform(T, _obstacles(some_of(points, 100_000), flat)), other, flat)
    if share < _LEAST_SHARE:  # as where a corner of one hall fits a corner of another
        raise NotPlaced(f"only {100 * share:.0f} % of it fits at the best place")
    return Placement(T, float(apart), share)


def _polished(points: np.ndarray, T: np.ndarray, other: PriorMap) -> np.ndarray:
    """By the whole map at once, which holds its tilt better than any route does."""
    some, surface = se3.transform(T, some_of(points, 20_000)) - other.origin, other.surface
    middle = np.median(some, axis=0)
    T_local_middle = se3.from_xyz_rpy([*middle, 0, 0, 0])
    fit = align(
        surface, as_source(some - middle), T_local_middle, surface.size, loose_prior(surface), usual_noise(surface)
    )
    shift = se3.from_xyz_rpy([*other.origin, 0, 0, 0])
    return shift @ fit.T_target_source @ se3.invert(shift @ T_local_middle) @ T


def _obstacles(points: np.ndarray, flat: bool) -> np.ndarray:
    """Floors and roofs would fit anywhere."""
    heights = np.ones(len(points)) if flat else points[:, 2] - ground_under(points, points[:, :2])
    return points[(heights > 2 * OBSTACLE_HEIGHTS[0]) & (heights < OBSTACLE_HEIGHTS[1])]


def _share_on(ours: np.ndarray, other: PriorMap, flat: bool) -> float:
    """Of our obstacles that stand where the other map has anything, those that it has too."""
    theirs, axes, level = other.sample(3_000_000), (1, 1, not (flat or other.flat)), (1, 1, 0)
    ours = voxel_centroids(ours * axes, _ON_MAP)
    ours = ours[kd_tree(voxel_centroids(theirs * level, _MAPPED / 2)).query(ours * level)[0] < _MAPPED]
    theirs, reach = _obstacles(theirs, other.flat) if flat else theirs, max(_ON_MAP, 1.5 * other.surface.size)
    gaps = kd_tree(theirs * axes).query(ours, distance_upper_bound=reach)[0]
    return np.count_nonzero(gaps < reach) / max(len(ours), 1)
