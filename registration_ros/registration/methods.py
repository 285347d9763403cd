"""Each named method, from two whole clouds to a transform."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration.cpd import rigid_cpd
from registration_ros.registration.fgr import fgr
from registration_ros.registration.flat import extruded
from registration_ros.registration.fpfh import Features
from registration_ros.registration.goicp import goicp
from registration_ros.registration.icp import Icp
from registration_ros.registration.matching import match, subset
from registration_ros.registration.options import Options
from registration_ros.registration.prepared import Pair
from registration_ros.registration.ransac import propose
from registration_ros.registration.teaser import MAX_MATCHES, teaser

CUTOFF = 2.5  # voxels, where none is given


@dataclass(frozen=True, eq=False)
class Answer:
    T_target_source: np.ndarray
    errors: tuple[float, ...] = ()
    gap: float | None = None


def descend(
    source: np.ndarray, target: np.ndarray, T: np.ndarray, voxel: float, options: Options, flat: bool
) -> Answer:
    """A local method. A given cutoff means the textbook's single level, unless levels are asked for too."""
    cutoff, errors = options.cutoff or CUTOFF * voxel, list[float]()
    source, target = voxel_centroids(source, voxel), voxel_centroids(target, voxel)
    for level in reversed(range(options.levels or (1 if options.cutoff else 4))):
        size = voxel * 2**level
        moving, fixed = (voxel_centroids(points, size) for points in (source, target))
        if level and min(len(moving), len(fixed)) < 50:  # too coarse to have a shape: only widen the cutoff
            moving, fixed, size = source, target, voxel
        if flat and options.method != "point":
            moving, fixed = extruded(moving, size), extruded(fixed, size)
        descent = Icp(fixed, options.method, size).fit(
            moving, T, cutoff * 2**level, options.iterations or 100, options.trim or 0.0, options.kernel or "none"
        )
        T = descent.T_target_source
        errors += descent.errors
    return Answer(T, tuple(errors))


def from_features(source: Features, target: Features, options: Options) -> np.ndarray | None:
    """`ransac`, `fgr` or `teaser`. None if the matches agree on nothing."""
    if options.method == "ransac":
        return next((found.T_target_source for found in propose(source, target, 1, options.dense is not False)), None)
    matches = match(source, target, limit=4 * MAX_MATCHES)
    matches = matches[subset(len(matches), MAX_MATCHES)]
    paired, voxel = (source.points[matches[:, 0]], target.points[matches[:, 1]]), max(source.voxel, target.voxel)
    if options.method == "fgr":
        return fgr(*paired, voxel)
    found = teaser(*paired, voxel)
    return found[0] if found else None


def from_points(pair: Pair, T: np.ndarray, options: Options) -> Answer:
    """`goicp`, or `cpd` from T."""
    source, target = pair.source.points, pair.target.points
    if min(len(source), len(target)) < 10:
        raise InputError(f"voxel size {pair.voxel:g} leaves too few points for {options.method}; give a smaller one")
    trim = 0.1 if options.trim is None else options.trim
    if options.method == "cpd":
        turned = pair.to_local(T)
        return Answer(
            pair.from_local(rigid_cpd(se3.transform(turned, source), target, trim, options.iterations or 150) @ turned)
        )
    # The clouds' own spacing leaves about this error at the right pose.
    tolerance = math.sqrt(len(source) / len(pair.source.fine)) * 0.7
    best = goicp(source[subset(len(source), 1000)], pair.target.fine, tolerance, trim, options.time_limit or 30.0)
    return Answer(pair.from_local(best.T_target_source), gap=best.gap * pair.voxel)
