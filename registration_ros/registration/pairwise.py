"""Two clouds in; a transform, its evidence and a verdict out."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.registration import methods
from registration_ros.registration.auto import decide, polish
from registration_ros.registration.checks import checked_cloud, checked_transform
from registration_ros.registration.fpfh import Features
from registration_ros.registration.matching import subset
from registration_ros.registration.metrics import summarize
from registration_ros.registration.options import LOCAL_METHODS, Options
from registration_ros.registration.prepared import Pair
from registration_ros.registration.ransac import propose
from registration_ros.registration.scale import choose_voxel
from registration_ros.registration.verdict import REASONS


@dataclass(frozen=True, eq=False)
class Registration:
    transform: np.ndarray  # 4 x 4, target from source: the best that the method found, accepted or not
    accepted: bool
    reason: str  # "accepted", or why not: see `explanation`
    fitness: float  # share of the source's surface within `cutoff` of the target
    rmse: float  # of that share
    overlap: float  # these three are what the verdict rests on: see `Evidence`
    conflict: float
    grip: float
    method: str
    voxel: float
    cutoff: float
    seconds: float
    errors: tuple[float, ...]  # local methods: the RMS residual at each iteration
    gap: float | None  # goicp: how much lower the error of some other pose could still be

    @property
    def explanation(self) -> str:
        return REASONS[self.reason]


def register_points(
    source: np.ndarray,
    target: np.ndarray,
    options: Options,
    init: np.ndarray | None = None,
    features: tuple[Features, Features] | None = None,
) -> Registration:
    start = time.perf_counter()
    source, target = checked_cloud(source, "source"), checked_cloud(target, "target")
    hints = [] if init is None else [checked_transform(init, "init")]
    if features is not None:
        _check_features(features, options.method)
    natural = choose_voxel(source, target)
    # The local methods have no finer fit after them, so they start from smaller voxels.
    pair = Pair(source, target, float(options.voxel or natural / (2 if options.method in LOCAL_METHODS else 1)))
    answer = None
    if options.method != "auto":
        answer = _solve(source, target, pair, hints[0] if hints else np.eye(4), options, features)
    elif features is not None:
        hints += [found.T_target_source for found in propose(*features)]

    # Seen coarsely enough everything fits, and finely enough nothing does, so the verdict keeps to the clouds' scale.
    judged = pair if 0.6 < pair.voxel / natural < 1.3 else Pair(source, target, natural)
    if answer is None and judged is not pair:
        hints += [pair.from_local(T) for T in pair.proposals]
    outcome = decide(
        judged, lambda: _second_look(source, target, judged, natural), hints, answer.T_target_source if answer else None
    )
    T, evidence = outcome.T_target_source, outcome.evidence
    if answer is None and pair.voxel <= 0.6 * natural:
        T = pair.from_local(polish(pair, pair.to_local(T), 1.0))

    cutoff = float(options.cutoff or methods.CUTOFF * pair.voxel)
    moved = se3.transform(pair.to_local(T), pair.source.fine[subset(len(pair.source.fine), 1000)])
    fitness, rmse = summarize(pair.target.fine_tree.query(moved, distance_upper_bound=cutoff / pair.voxel)[0])
    return Registration(
        transform=T,
        accepted=outcome.reason == "accepted",
        reason=outcome.reason,
        fitness=fitness,
        rmse=rmse * pair.voxel,
        overlap=evidence.overlap,
        conflict=evidence.conflict,
        grip=evidence.grip,
        method=options.method,
        voxel=pair.voxel,
        cutoff=cutoff,
        seconds=time.perf_counter() - start,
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
        return methods.descend(source, target, init, pair.voxel, options)
    if options.method in ("goicp", "cpd"):
        answer = methods.from_points(pair, init, options)
    else:
        T = methods.from_features(*(features or (pair.source.features, pair.target.features)), options)
        answer = methods.Answer(init if T is None else T if features else pair.from_local(T))
    if options.refine is False:
        return answer
    return methods.Answer(pair.from_local(polish(pair, pair.to_local(answer.T_target_source), 2.0)), gap=answer.gap)


def _second_look(source: np.ndarray, target: np.ndarray, pair: Pair, natural: float) -> Pair:
    """For a harder search: at a smaller voxel size, if the clouds are dense enough to show more there."""
    dense = all(2 * len(cloud.points) < len(cloud.fine) < 500_000 for cloud in (pair.source, pair.target))
    return Pair(source, target, natural * (0.65 if dense and pair.voxel > 0.8 * natural else 1.0), effort=3)


def _check_features(features: tuple[Features, Features], method: str) -> None:
    if not (
        isinstance(features, tuple | list) and len(features) == 2 and all(isinstance(f, Features) for f in features)
    ):
        raise InputError("features is not valid; give two Features(points, descriptors, voxel), the source's first")
    if method not in ("auto", "ransac", "fgr", "teaser"):
        raise InputError(f"the method {method} uses no features; drop them, or use auto, ransac, fgr or teaser")
