"""Whether a drive that found no pose would have found one, had its map been in metres."""

from __future__ import annotations

import itertools
import logging

import numpy as np

from registration_ros.errors import InputError
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.prior_map import PriorMap
from registration_ros.replay.driver import Replay

_UNITS = {"feet": 0.3048, "inches": 0.0254, "centimetres": 0.01, "millimetres": 0.001}
_SMALLEST_SITE = 5.0  # metres across
_MOST_POINTS = 1_000_000
_SECONDS, _TRUSTED_SCANS = 30.0, 10


def unit_remark(replay: Replay, prior: PriorMap) -> str:
    """Empty unless the drive's start localizes in the map at another scale. No map tells feet from metres by itself."""
    points = prior.sample(_MOST_POINTS)
    across = float(np.linalg.norm(np.ptp(np.percentile(points, [1, 99], axis=0), axis=0)))
    logging.disable(logging.WARNING)  # the trials' faults are not the user's
    try:
        for name, metres in _UNITS.items():
            if across * metres > _SMALLEST_SITE and _localizes(replay, metres * points, prior.flat):
                return f"the map is in {name}, since the drive fits it so; convert it with `edit --scale {metres}`"
    finally:
        logging.disable(logging.NOTSET)
    return ""


def _localizes(replay: Replay, points: np.ndarray, flat: bool) -> bool:
    settings = replay.settings.updated({"initial_pose": (), "search_region": (), "map_resolution": 0})
    start, duration = (replay.start_ns - replay.bag.start_ns) / 1e9, (replay.stop_ns - replay.start_ns) / 1e9
    try:
        localizer = Localizer(settings, PriorMap.build(points, settings, flat))
        estimates = Replay(replay.bag, settings, start, min(_SECONDS, duration)).run(localizer)
        trusted = (estimate for estimate, _ in estimates if estimate.state.trusted)
        return len(list(itertools.islice(trusted, _TRUSTED_SCANS))) == _TRUSTED_SCANS
    except InputError:
        return False
