"""When a vehicle that relies on the localizer would have had to stop."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from registration_ros.localization.follower import PATIENCE, PATIENCE_SCANS
from registration_ros.localization.intake import SILENCE_NS, SILENCE_PERIODS
from registration_ros.replay.driver import Replay

_SILENCE_SECONDS = SILENCE_NS / 1e9


class Stretch(NamedTuple):
    """Of a bag, in seconds by the recorder's clock, which need not be the sensor's."""

    length: float = math.inf
    before: float = 0.0  # the first scan
    after: float = 0.0  # the last one


class Stop(NamedTuple):
    start: float  # on the timeline: the last pose before it
    end: float  # the next pose, or the end of the run
    last: int  # the scan that gave that last pose
    cause: int | None  # the scan that ended trust; None for an outage


class Timeline(NamedTuple):
    """Seconds from the start of the run, which go on evenly where the sensor's clock steps."""

    seconds: np.ndarray  # of each scan
    length: float
    silence: float  # a longer gap between scans is an outage


def stretch_of(replay: Replay) -> Stretch:
    bag, names = replay.bag, [topic.name for topic in replay.sensors]
    start_ns, end_ns = replay.start_ns, min(replay.stop_ns, bag.end_ns)
    first_ns = next((message[0] for message in bag.messages(names, start_ns, replay.stop_ns)), end_ns)
    last_ns, reach_ns = first_ns, 10**9 // 4
    while last_ns == first_ns and end_ns - reach_ns // 2 > first_ns:  # backwards, so as to read next to nothing
        arrivals = (message[0] for message in bag.messages(names, max(first_ns, end_ns - reach_ns), replay.stop_ns))
        last_ns, reach_ns = max(arrivals, default=first_ns), 2 * reach_ns
    return Stretch((end_ns - start_ns) / 1e9, (first_ns - start_ns) / 1e9, (end_ns - last_ns) / 1e9)


def timeline_of(stamps: np.ndarray, stretch: Stretch) -> Timeline:
    if not len(stamps):
        return Timeline(stamps, stretch.length if math.isfinite(stretch.length) else 0.0, _SILENCE_SECONDS)
    steps = np.diff(median_filter(stamps, 5, mode="nearest"))  # which changes only stamps that are out of order
    period = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0
    steps[(steps < 0) | (steps > stretch.length + period)] = period
    silence = max(_SILENCE_SECONDS, SILENCE_PERIODS * min(period, _SILENCE_SECONDS))
    before, after = (gap if gap > silence else 0.0 for gap in (stretch.before, stretch.after))
    seconds = before + np.append(0.0, np.cumsum(steps))
    return Timeline(seconds, float(seconds[-1] + after), silence)


def find_stops(timeline: Timeline, trusted: np.ndarray, waiting: np.ndarray) -> list[Stop]:
    """Each stop lasts from one pose to the next, whatever else goes wrong meanwhile. The start-up is none."""
    seconds, poses = np.append(timeline.seconds, timeline.length), np.flatnonzero(trusted)
    following = np.append(poses[1:], len(trusted))[: len(poses)]
    silent = np.diff(seconds) > timeline.silence
    suspect, stops = (following - poses > 1) | silent[poses], []
    for last, after in zip(poses[suspect].tolist(), following[suspect].tolist(), strict=True):
        for scan in range(last + 1, after + 1):
            overdue = scan - last >= PATIENCE_SCANS and seconds[scan] - seconds[last] > PATIENCE
            if silent[scan - 1] or (scan < after and (overdue or not waiting[scan])):
                stops.append(Stop(seconds[last], seconds[after], last, None if silent[scan - 1] else scan))
                break
    return stops
