"""One scan on a whole map, by the localizer's search: what `register` does where z is known to be up."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.errors import InputError
from registration_ros.fitting.floor import base_height
from registration_ros.fitting.likelihood import Evidence
from registration_ros.fitting.plane_model import RANGE, SENSOR
from registration_ros.fitting.surface_icp import as_source
from registration_ros.geometry import se3
from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.localization.belief import CLICK, Belief, Hint, believe
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.scan import PLAN_HEIGHTS
from registration_ros.localization.search import Search
from registration_ros.localization.tracker import CERTAIN
from registration_ros.registration.agreement import grip_of
from registration_ros.registration.flat import plane_frame
from registration_ros.registration.matching import subset
from registration_ros.registration.result import Registration

_MOST_POINTS = 4000
_FEWEST_POINTS = 30
_THROUGHOUT = 0.85  # share of a scan's regions on the map
_SCANNER_HEIGHT = 0.2  # metres above the floor, of a 2D scan at z = 0
_HIDDEN = 0.12  # the share of points behind others beyond which the origin cannot have been the viewpoint


def place(points: np.ndarray, prior: PriorMap, init: np.ndarray | None = None) -> Registration:
    """Of a checked cloud in metres. A guess counts as an operator's initial pose does."""
    flat = plane_frame(points) is not None
    query, T_query_source = _query(points, prior, flat)
    T_map_local = se3.from_xyz_rpy([*prior.origin, 0, 0, 0])
    hint, planar = None, flat or prior.flat
    if init is not None:
        guess = se3.invert(T_map_local) @ init @ se3.invert(T_query_source)
        hint = Hint(guess, CLICK, has_height=False)
    found = Search(prior, query, planar, level=True, hint=hint).places()
    belief, size = believe(prior, query, found, hint, (), 0.0), prior.surface.size
    best = next(iter([*belief.places, *found]), None)
    if best is None:
        T = np.eye(4) if init is None else init
        return Registration(T, False, "low overlap", 0.0, 0.0, 0.0, 0.0, 0.0, "auto", size, size / 2)
    on, reason = np.flatnonzero(best.fit.hits >= 0), _reason(belief, best, planar)
    patches = prior.surface.patches[best.fit.hits[on]].astype(float)
    return Registration(
        transform=T_map_local @ best.fit.T_target_source @ T_query_source,
        accepted=reason == "accepted",
        reason=reason,
        fitness=best.fit.fitness,
        rmse=best.fit.rmse,
        overlap=best.cover,
        conflict=best.beyond / (best.beyond + best.on + 1),
        grip=grip_of(np.hstack([patches[:, :3] / size, patches[:, 3:6], patches[:, 3:6]]), planar),
        method="auto",
        voxel=size,
        cutoff=size / 2,
    )


def _reason(belief: Belief, best: Evidence, planar: bool) -> str:
    if belief.certain:
        return "accepted"
    if best.cover < 0.5:
        return "low overlap"
    if not belief.places:
        return "poor fit"
    if {"x", "y", "yaw"} & {*best.fit.weak}:
        return "degenerate"
    # A vehicle can wait for more scans. One outline has too few regions for the full lead, even if it fits throughout.
    lead = min((best.log_odds(rival) for rival in belief.places[1:]), default=0.0)
    return "accepted" if planar and best.cover > _THROUGHOUT and lead > CERTAIN / 2 else "symmetric"


def _query(points: np.ndarray, prior: PriorMap, flat: bool) -> tuple[np.ndarray, np.ndarray]:
    """As the search takes it, and T_query_source, which is a shift."""
    seen = _is_seen_from_the_origin(points * (1, 1, not flat))
    shift = np.zeros(3) if seen else -np.median(points[subset(len(points), _MOST_POINTS)], axis=0)
    if flat:
        height = float(np.median(points[:, 2]))
        shift[2] = -height if prior.flat else 0.0 if 0 < height < PLAN_HEIGHTS[1] else _SCANNER_HEIGHT - height
    points = points + shift
    if prior.flat and not flat:
        shift[2] += (lift := base_height(points, prior.field.cell))
        points = points[(points[:, 2] + lift > PLAN_HEIGHTS[0]) & (points[:, 2] + lift < PLAN_HEIGHTS[1])]
    if prior.flat:
        points[:, 2] = 0
    centroids = voxel_centroids(points, (0.5 if flat else 1.5) * prior.surface.size)
    if len(centroids) < _FEWEST_POINTS:
        raise InputError(
            f"the source fills only {len(centroids)} of the map's cells where the map can show it; "
            "give one scan in metres, with z up"
        )
    query = as_source(np.random.default_rng(0).permutation(centroids)[:_MOST_POINTS])
    # With no viewpoint the rays have no length, and say nothing.
    query[:, SENSOR:RANGE] = (0, 0, query[0, 2] if flat else 0) if seen else query[:, :3]
    query[:, RANGE] = np.linalg.norm(query[:, :3] - query[:, SENSOR:RANGE], axis=1)
    return query, se3.from_xyz_rpy([*shift, 0, 0, 0])


def _is_seen_from_the_origin(points: np.ndarray) -> bool:
    """From its sensor, a scan's neighbouring rays are about equally long. From elsewhere, surfaces hide each other."""
    points = points[subset(len(points), 2 * _MOST_POINTS)]
    ranges = np.linalg.norm(points, axis=1)
    points, ranges = points[ranges > 0], ranges[ranges > 0]
    if ranges.min() > math.sqrt(points.var(axis=0).sum()) * 2:
        return False
    rays, some = points / ranges[:, None], subset(len(points), 500)
    neighbours = kd_tree(rays).query(rays[some], 2)[1][:, 1]
    return bool((np.abs(np.log(ranges[some] / ranges[neighbours])) > 0.2).mean() < _HIDDEN)
