"""What a whole drive shows to be amiss: blockers, which would stop localization, and remarks, which it can bear."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from registration_ros.localization.estimate import State
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.prior_map import PriorMap
from registration_ros.replay.commissioning import hand_eye
from registration_ros.replay.commissioning.hand_eye import PITCH, ROLL, SCALE, TIME, TURN, VEER, YAW, Solution, Z
from registration_ros.replay.commissioning.spans import Spans
from registration_ros.replay.commissioning.streams import Gap, Stream, Streams
from registration_ros.replay.commissioning.tracks import Progress, Track
from registration_ros.replay.driver import Replay
from registration_ros.replay.map_unit import unit_remark

_OUTAGE = 3.0  # seconds without scans; a link that merely loses messages is back sooner
_STOP = 1.0  # seconds without a usable scan, after which the node says so
_MISSING = 0.01  # share of the scans
_JITTER = 0.005  # seconds
_WRONG_WAY = math.radians(30)  # no bracket is bent that far: TF is wrong
# What is worth a remark, in the order of hand_eye.NAMES.
_NOTABLE = np.array([0.02] * 3 + [math.radians(0.3)] * 3 + [0.01, 0.03, 0.05, 0.02])
_CLEAR_MOTION = 0.1  # metres or radians in a span
_OFTEN = 0.1  # share of the scans
_ON_MAP = 0.4  # share of the points; another hall of the same build still has a floor and some racks in common
_BELONGS = 0.5  # share of the scans with a trusted pose, from the first one on


class Finding(NamedTuple):
    blocks: bool
    text: str  # the cause, and the remedy


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def clock_steps(streams: Streams) -> Iterator[Finding]:
    steps = [(stream.name, step) for stream in streams.sensors + streams.others if (step := stream.clock_step())]
    for name, (start, seconds) in steps:
        remedy = "let the clock settle before the drivers start, and have it slewed, not stepped, after that"
        yield Finding(True, f"the clock of {name} steps by {seconds:+.1f} s at {start:.1f} s; {remedy}")


def _covered(gap: Gap, sensor: Stream, streams: Streams, tracks: list[Track]) -> bool:
    """Whether another sensor gave usable scans all through it."""
    for other, track in zip(streams.sensors, tracks, strict=True):
        used, end = track.seconds - other.lead, gap.start + gap.seconds
        if other is not sensor and np.diff([gap.start, *used[(used > gap.start) & (used < end)], end]).max() < _STOP:
            return True
    return False


def _stood_still(gap: Gap, sensor: Stream, streams: Streams, track: Track) -> bool:
    """While nothing at all was recorded."""
    inside = gap.start + _STOP, gap.start + gap.seconds - _STOP
    if len(track.wheels) < 2 or any(np.ptp(np.searchsorted(other.arrivals, inside)) for other in streams.others):
        return False
    around = sensor.lead + np.linspace(gap.start - _STOP, gap.start + gap.seconds + _STOP)
    return all(np.ptp(np.interp(around, track.wheels[:, 0], axis)) < _CLEAR_MOTION for axis in track.wheels.T[1:])


def _gaps(sensor: Stream, track: Track, streams: Streams, tracks: list[Track]) -> Iterator[Finding]:
    name, gaps = sensor.name, sensor.gaps(streams.end)
    outages = [gap for gap in gaps if gap.seconds > max(_OUTAGE, 3 * min(sensor.period, _STOP))]
    outages = [gap for gap in outages if not _stood_still(gap, sensor, streams, track)]
    if outages:
        alone = [gap for gap in outages if not _covered(gap, sensor, streams, tracks)]
        start, seconds = (alone or outages)[0]
        what = f"outage: no scans on {name} for {seconds:.1f} s from {start:.1f} s"
        what += f", {len(outages)} outages in all" * (len(outages) > 1) + ", while another sensor goes on" * (not alone)
        if len(streams.others) and all(
            other.gaps(streams.end)[0].seconds > seconds - _STOP for other in streams.others
        ):
            yield Finding(bool(alone), f"{what}; all else is silent too, so the clock stepped or the recorder stalled")
        else:
            yield Finding(bool(alone), f"{what}; check its driver, cable and power")
    if (late := sensor.arrivals[0] - streams.start) > _OUTAGE:
        yield Finding(False, f"{name} begins only {late:.1f} s into the bag")
    steps = np.diff(np.sort(sensor.stamps))
    steps = steps[steps < _OUTAGE]
    # The mean of the short steps, since with many losses the median step already spans one.
    period = float(np.mean(steps[steps <= 1.5 * np.quantile(steps, 0.25)])) if len(steps) else 0.0
    missing = int(np.maximum(np.round(steps / period) - 1, 0).sum()) if period else 0
    if missing > _MISSING * len(steps) + 1:
        stops = int((steps > max(_STOP, 3 * period)).sum())
        what = f"{missing:,} of {missing + len(sensor.stamps):,} scans are missing on {name}, by the gaps in stamps"
        what += f", and {_times(stops)} a gap is long enough to halt the vehicle" * bool(stops)
        remedy = "if the recorder did not lose them, use reliable QoS or the shipped DDS profile, or lighten the load"
        yield Finding(False, f"{what}; {remedy}")
    scatter = np.abs(steps - period * np.round(steps / period)) if period else steps
    if len(scatter) > 1 / _MISSING and (jitter := float(np.median(scatter))) > _JITTER:
        remedy = "have the driver stamp by the sensor's clock, not on arrival"
        yield Finding(False, f"the stamps of {name} jitter by about {jitter * 1e3:.0f} ms; {remedy}")


def _skips(sensor: Stream, track: Track, streams: Streams, tracks: list[Track]) -> Iterator[Finding]:
    for reason, count in Counter(skip.reason for skip in track.skips).most_common(3):
        skips = [skip for skip in track.skips if skip.reason == reason]
        longest = max(skips, key=lambda skip: skip.end - skip.start)
        gap = Gap(longest.start - sensor.lead, longest.end - longest.start + sensor.period)
        if longest.blind:
            blocks = sum(skip.scans for skip in skips) > _OFTEN * len(sensor.stamps)
        elif len(track.seconds):  # before the first usable scan, the vehicle has not yet started
            blocks = gap.seconds > _STOP and longest.scans > 2 and longest.end > track.seconds[0]
        else:
            blocks = True
        what = f"{sum(skip.scans for skip in skips):,} of the scans on {sensor.name} cannot be used"
        when = f"{_times(count)}, for up to {gap.seconds:.1f} s at {max(gap.start, 0):.1f} s"
        yield Finding(blocks and not _covered(gap, sensor, streams, tracks), f"{what} ({when}): {reason}")


def _scene(sensor: Stream, track: Track) -> Iterator[Finding]:
    breaks = track.seconds[1:][np.diff(track.pieces) != 0]
    if len(breaks := breaks[np.diff(breaks, prepend=-np.inf) > 2 * _STOP]):
        when = f"{_times(len(breaks))}, first at {breaks[0] - sensor.lead:.1f} s"
        cause = "as when the scene changes at once, the odometry leaps, or the vehicle is carried"
        yield Finding(False, f"a scan of {sensor.name} does not follow on from the last ones {when}, {cause}")
    if len(track.weak) and track.weak.mean() > _OFTEN:
        what = f"{track.weak.mean():.0%} of the scans of {sensor.name} leave a direction open, as bare walls do"
        yield Finding(False, f"{what}; there the pose rests on the odometry")


def _mount(sensor: Stream, solution: Solution) -> Iterator[Finding]:
    values, frame = solution.values, sensor.frame
    clear = np.abs(values) > np.maximum(_NOTABLE, solution.uncertainty + _NOTABLE / 2)
    clear[Z] = False  # the base need not be on the floor
    angles = ", ".join(
        f"{math.degrees(values[k]):+.1f}° in {hand_eye.NAMES[k]}" for k in (ROLL, PITCH, YAW) if clear[k]
    )
    shifts = ", ".join(f"{100 * values[k]:+.0f} cm in {hand_eye.NAMES[k]}" for k in range(Z) if clear[k])
    remedy = "`calibrate` gives the TF line"
    if np.abs(values[ROLL:TIME]).max() > _WRONG_WAY:
        upside_down, backwards = np.abs(values[[ROLL, YAW]]) > math.pi - _WRONG_WAY
        what = "is upside down" if upside_down else "faces backwards" if backwards else "faces another way"
        yield Finding(True, f"{frame} {what}: by the wheels, its mount is {angles} from what TF says; {remedy}")
    elif angles or shifts:
        change = ", ".join(filter(None, (angles, shifts)))
        yield Finding(False, f"the mount of {frame} is {change} from what TF says; {remedy}")
    if clear[TIME]:
        late = f"{abs(values[TIME]) * 1e3:.0f} ms {'later' if values[TIME] < 0 else 'earlier'}"
        remedy = "check how the two drivers stamp their messages"
        yield Finding(False, f"{sensor.name} is stamped {late} than the odometry of the same instant; {remedy}")


def _wheels(sensor: Stream, spans: Spans, solution: Solution | None) -> Iterator[Finding]:
    values = solution.values if solution else np.zeros(len(hand_eye.NAMES))
    clear = np.abs(values) > _NOTABLE + (solution.uncertainty if solution else 0)
    for k, what, remedy in ((SCALE, "distances", "the wheels' radius"), (TURN, "turns", "the track or the wheelbase")):
        if clear[k]:
            wrong = f"{abs(values[k]):.0%} too {'large' if values[k] > 0 else 'small'}"
            yield Finding(False, f"the odometry's {what} are {wrong}; check {remedy} in its driver")
    if clear[VEER]:
        wrong = f"{abs(math.degrees(values[VEER])):.1f}° a metre to the {'left' if values[VEER] > 0 else 'right'}"
        yield Finding(False, f"the odometry veers by {wrong}; check the tyres, or the steering's zero")
    seen, rolled = hand_eye.by_scans(spans, values)[:, :3], spans.rolled(values[TIME])
    size, wheels, miss = (np.linalg.norm(rows, axis=1) for rows in (seen, rolled, seen - rolled))
    frozen = (size > _CLEAR_MOTION) & (wheels < size / 10)
    backward = (seen[:, 0] * rolled[:, 0] < 0) & (np.minimum(abs(seen[:, 0]), abs(rolled[:, 0])) > _CLEAR_MOTION / 2)
    rough = (miss > _CLEAR_MOTION / 2 + size / 7) & ~frozen & ~backward
    for chosen, what, remedy in (
        (frozen, "the odometry is frozen while the vehicle moves", "check its driver and the bus that it reads"),
        (backward, "the odometry has the direction of travel wrong", "check that it counts back when reversing"),
        (rough, "the odometry slips, stalls or leaps", "the scans overrule it where the scene allows"),
    ):
        if chosen.any():
            seconds, first = (spans.ends - spans.starts)[chosen].sum(), spans.starts[chosen][0] - sensor.lead
            yield Finding(False, f"{what}, for {seconds:.1f} s in all, first at {first:.1f} s; {remedy}")


def drive_findings(streams: Streams, tracks: list[Track]) -> Iterator[Finding]:
    """There is a track for each sensor. The wheels are judged by the sensor that was followed longest."""
    longest = max(tracks, key=lambda track: len(track.seconds))
    for sensor, track in zip(streams.sensors, tracks, strict=True):
        yield from _gaps(sensor, track, streams, tracks)
        yield from _skips(sensor, track, streams, tracks)
        yield from _scene(sensor, track)
        if not track.comparable:
            continue
        spans = Spans(track)
        if angle := hand_eye.knock(spans):
            what = f"{sensor.frame} turned by {math.degrees(angle):.0f}° on its mount during the drive"
            yield Finding(False, f"{what}; fix it in place, record again, and run `calibrate`")
            continue
        if solution := hand_eye.solve(spans):
            yield from _mount(sensor, solution)
        if track is longest:
            yield from _wheels(sensor, spans, solution)
    for other in streams.others:
        start, seconds = other.gaps(streams.end)[0]
        if seconds > max(_STOP, 3 * other.period) and len(other.stamps) > 1:
            yield Finding(False, f"{other.name} is silent for {seconds:.1f} s from {start:.1f} s; check its publisher")


def map_finding(replay: Replay, prior: PriorMap, progress: Progress) -> Finding:
    """Whether the drive and the map belong together, by localizing the one in the other."""
    states, fitness, first_ns = Counter[State](), 0.0, None
    localizer, ambiguous = Localizer(replay.settings, prior), False
    for estimate, _ in progress(replay.run(localizer), replay.scans):
        ambiguous |= estimate.state is State.AMBIGUOUS
        if estimate.state.trusted:
            fitness, first_ns = fitness + estimate.fitness, first_ns or estimate.stamp_ns
        states[estimate.state] += first_ns is not None and estimate.state is not State.WAITING
    if first_ns is None:
        what = "no pose is trusted in this map, so the two do not seem to belong together"
        remedy = "if they do, give --initial-pose" if ambiguous else "check the map's site and unit, and the mounts"
        return Finding(True, unit_remark(replay, prior) or f"{what}; {remedy}")
    trusted, scans = sum(count for state, count in states.items() if state.trusted), sum(states.values())
    figures = f"{trusted:,} of the {scans:,} scans from the first pose on are trusted"
    figures += f", and {fitness / trusted:.0%} of their points lie on the map"
    if fitness < _ON_MAP * trusted:
        remedy = "it is another site's, or so out of date that it needs `map --update`"
        return Finding(True, f"the bag and this map do not seem to belong together: {figures}; {remedy}")
    if trusted < _BELONGS * scans:
        return Finding(True, f"the bag fits this map only in part: {figures}; `localize` shows where")
    return Finding(False, f"The bag and the map belong together: {figures}.")
