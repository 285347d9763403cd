"""Two clouds in; a transform, its evidence and a verdict out."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.geometry.depth import points_to_depth
from registration_ros.registration import methods
from registration_ros.registration.auto import decide, polish
from registration_ros.registration.checks import checked_cloud, checked_transform
from registration_ros.registration.flat import FLIP, flattened, is_upright, plane_frame
from registration_ros.registration.fpfh import Features
from registration_ros.registration.matching import subset
from registration_ros.registration.metrics import summarize
from registration_ros.registration.odds import MARGIN
from registration_ros.registration.options import LOCAL_METHODS, Options
from registration_ros.registration.prepared import USUAL, Pair
from registration_ros.registration.projective import register_images
from registration_ros.registration.ransac import propose
from registration_ros.registration.result import Registration
from registration_ros.registration.scale import choose_voxel


def register_points(
    source: np.ndarray,
    target: np.ndarray,
    options: Options,
    init: np.ndarray | None = None,
    features: tuple[Features, Features] | None = None,
) -> Registration:
    start = time.perf_counter()
    source, target = checked_cloud(source, "source"), checked_cloud(target, "target")
    init = None if init is None else checked_transform(init, "init")
    if features is not None:
        _check_features(features, options.method)
    if options.method == "projective":
        result = register_images(*points_to_depth(source, target), np.eye(4) if init is None else init)
        return replace(result, seconds=time.perf_counter() - start)
    T_plane_source = None if features else plane_frame(source)
    T_plane_target = None if T_plane_source is None else plane_frame(target)
    if T_plane_source is None or T_plane_target is None:
        result = _register(source, target, options, init, features)[1]
    else:
        result = _register_outlines(source, target, T_plane_source, T_plane_target, options, init)
    return replace(result, seconds=time.perf_counter() - start)


def _register_outlines(
    source: np.ndarray,
    target: np.ndarray,
    T_plane_source: np.ndarray,
    T_plane_target: np.ndarray,
    options: Options,
    init: np.ndarray | None,
) -> Registration:
    """Within the target's plane. Where neither a guess nor the z axis tells which side is up, both are tried."""
    sides = [T_plane_source, FLIP @ T_plane_source]
    if init is not None:
        sides = [T for T in sides if (T_plane_target @ init @ se3.invert(T))[2, 2] >= 0]
    elif is_upright(T_plane_source) and is_upright(T_plane_target):
        del sides[1]
    tried = []
    for T in sides:
        guess = None if init is None else T_plane_target @ init @ se3.invert(T)
        odds, result = _register(flattened(T, source), flattened(T_plane_target, target), options, guess, flat=True)
        tried.append((odds, replace(result, transform=se3.invert(T_plane_target) @ result.transform @ T)))
    (odds, result), *others = sorted(tried, key=lambda one: -one[0])
    if result.accepted and any(other > odds - MARGIN for other, _ in others):
        return replace(result, accepted=False, reason="symmetric")
    return result


def _register(
    source: np.ndarray,
    target: np.ndarray,
    options: Options,
    init: np.ndarray | None,
    features: tuple[Features, Features] | None = None,
    flat: bool = False,
) -> tuple[float, Registration]:
    """The log odds that the pose is right, and the result."""
    natural, local = choose_voxel(source, target, flat), options.method in LOCAL_METHODS
    # The local methods have no finer fit after them, so they start from smaller voxels.
    pair = Pair(source, target, float(options.voxel or natural / (2 if local else 1)), flat)
    answer, hints = None, [] if init is None else [init]
    if options.method != "auto":
        answer = _solve(source, target, pair, np.eye(4) if init is None else init, options, features)
    elif features is not None:
        hints += [found.T_target_source for found in propose(*features)]

    # Seen coarsely enough everything fits, and finely enough nothing does, so the verdict keeps to the clouds' scale.
    judged = pair if 0.8 < pair.voxel / natural < 1.2 else Pair(source, target, natural, flat)
    if answer is None and judged is not pair:
        hints += [pair.from_local(T) for T in pair.proposals(USUAL)]
    guess = init if local or options.method == "cpd" else None
    T, reason, agreement, odds = decide(judged, hints, answer.T_target_source if answer else None, guess)
    if answer is None and pair.voxel <= 0.8 * natural:
        T = pair.from_local(polish(pair, pair.to_local(T), 1.0))

    cutoff, T_local = float(options.cutoff or methods.CUTOFF * pair.voxel), pair.to_local(T)
    moved = se3.transform(T_local, pair.source.fine[subset(len(pair.source.fine), 1000)])
    tree = pair.target_near(T_local, cutoff / pair.voxel).fine_tree
    fitness, rmse = summarize(tree.query(moved, distance_upper_bound=cutoff / pair.voxel)[0])
    return odds, Registration(
        transform=T,
        accepted=reason == "accepted",
        reason=reason,
        fitness=fitness,
        rmse=rmse * pair.voxel,
        overlap=agreement.overlap,
        conflict=agreement.conflict,
        grip=agreement.grip,
        method=options.method,
        voxel=pair.voxel,
        cutoff=cutoff,
        errors=answer.errors if answer else (),
        gap=answer.gap if answer else None,
    )


def _solve(
    source: np.ndarray,
    target: np.ndarray,
    pair: Pair,
    init: np.ndarray,
    options: Options,
    features: tuple[Features, Features] | None,
) -> methods.Answer:
    if options.method in LOCAL_METHODS:
        answer = methods.descend(source, target, init, pair.voxel, options, pair.source.flat)
        return replace(answer, T_target_source=pair.from_local(pair.to_local(answer.T_target_source)))
    if options.method in ("goicp", "cpd"):
        answer = methods.from_points(pair, init, options)
    elif pair.source.flat:  # FPFH describes surfaces, so the votes of outlines stand in for its matches
        return methods.Answer(decide(pair, []).T_target_source)
    else:
        T = methods.from_features(*(features or (pair.source.features(), pair.target.features())), options)
        answer = methods.Answer(init if T is None else T if features else pair.from_local(T))
    T = pair.to_local(answer.T_target_source)
    return replace(answer, T_target_source=pair.from_local(T if options.refine is False else polish(pair, T, 2.0)))


def _check_features(features: tuple[Features, Features], method: str) -> None:
    if not (
        isinstance(features, tuple | list) and len(features) == 2 and all(isinstance(f, Features) for f in features)
    ):
        raise InputError("features is not valid; give two Features(points, descriptors, voxel), the source's first")
    if method not in ("auto", "ransac", "fgr", "teaser"):
        raise InputError(f"the method {method} uses no features; drop them, or use auto, ransac, fgr or teaser")
