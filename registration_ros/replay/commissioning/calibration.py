"""Each sensor's mount and time offset, and the wheels' errors, from an ordinary drive."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.localization.prior_map import PriorMap
from registration_ros.replay.commissioning import hand_eye
from registration_ros.replay.commissioning.findings import clock_steps
from registration_ros.replay.commissioning.hand_eye import NAMES, PITCH, ROLL, SCALE, TIME, YAW, Solution, X, Y, Z
from registration_ros.replay.commissioning.spans import Spans
from registration_ros.replay.commissioning.streams import Stream, first_frames, read_streams
from registration_ros.replay.commissioning.tracks import Adjustment, Progress, Track, follow
from registration_ros.replay.driver import Replay

_MOST_PASSES = 4
_LOWEST_AXLE = 0.05  # metres: a base that seems to be higher over the floor may really be
_NOTHING = Solution(np.zeros(len(NAMES)), np.full(len(NAMES), np.inf), math.nan)


class SensorCalibration(NamedTuple):
    stream: Stream
    track: Track  # of the last pass
    T_base_tf: np.ndarray
    solution: Solution
    halves: tuple[Solution, Solution] | None
    problem: str  # why the result must not be used, or nothing
    advice: list[str]  # what the drive could not show, and what to drive next
    parent: str  # of the sensor's static edge in TF, or nothing if no such edge holds its mount
    T_parent_base: np.ndarray

    @property
    def T_base_sensor(self) -> np.ndarray:
        return self.solution.mount(self.T_base_tf)


class Calibration(NamedTuple):
    base: str
    sensors: list[SensorCalibration]

    @property
    def wheels(self) -> Solution:
        """Each of the wheels' errors by the sensor that shows it best; the sensors share the wheels' noise."""
        solutions = [sensor.solution for sensor in self.sensors]
        values, widths = np.array([one.values for one in solutions]), np.array([one.uncertainty for one in solutions])
        return Solution(values[widths.argmin(axis=0), np.arange(len(NAMES))], widths.min(axis=0), math.nan)

    def to_json(self) -> dict[str, Any]:
        wheels, sensors = self.wheels, {}
        for one in self.sensors:
            values, widths = _numbers(one.solution.values), _numbers(one.solution.uncertainty)
            sensors[one.stream.frame] = {
                "mount": _numbers(se3.to_xyz_rpy(one.T_base_sensor)),
                "mount_uncertainty": widths[:TIME],
                "time_offset": values[TIME],
                "time_offset_uncertainty": widths[TIME],
                "mount_in_tf": _numbers(se3.to_xyz_rpy(one.T_base_tf)),
                "change": values[:TIME],
                "not_shown": [name for name, width in zip(NAMES[:SCALE], widths, strict=False) if width is None],
                "rays_reversed": one.track.adjustment.rays_reversed,
                "topic": one.stream.topic,
                "problem": one.problem or None,
                "advice": one.advice,
            }
        errors: dict[str, float | None] = {}
        for name, value, width in list(zip(NAMES, *map(_numbers, wheels[:2]), strict=True))[SCALE:]:
            errors |= {name: value, f"{name}_uncertainty": width}
        return {"base_frame": self.base, "sensors": sensors, "wheels": errors}


def _numbers(values: Any) -> list[float | None]:
    return [round(float(value), 6) + 0.0 if math.isfinite(value) else None for value in values]


def _solved(track: Track) -> Solution:
    return (hand_eye.solve(Spans(track)) if track.comparable else None) or _NOTHING


def _adjustment(track: Track, solution: Solution) -> Adjustment:
    assert track.T_base_tf is not None
    level = solution._replace(values=solution.values * (np.arange(len(NAMES)) != Z))  # the height moves nothing
    T_tf_sensor = se3.invert(track.T_base_tf) @ level.mount(track.T_base_tf)
    return Adjustment(T_tf_sensor, solution.values[TIME], track.adjustment.rays_reversed)


def _settle(replay: Replay, stream: Stream, prior: PriorMap | None, progress: Progress) -> tuple[Track, Solution]:
    """A wrong mount or stamp bends each scan as it is deskewed, so the drive is followed again with what was found."""

    def passes(adjustment: Adjustment, before: Solution) -> tuple[Track, Solution]:
        for _ in range(_MOST_PASSES):
            track = follow(replay, stream, adjustment, progress, prior)
            solution = _solved(track)
            change = np.abs(np.angle(np.exp(1j * (solution.values - before.values))))
            if (np.delete(change / solution.uncertainty, Z)[: SCALE - 1] < 1 / 2).all():
                break
            adjustment, before = _adjustment(track, solution), solution
        return track, solution

    track, solution = passes(Adjustment(), _NOTHING)
    if track.timed_rays and solution.shown.any():  # some drivers list the rays last first
        other, its = passes(_adjustment(track, solution)._replace(rays_reversed=True), solution)
        if its.misfit < solution.misfit and other.rmse.mean() < track.rmse.mean():
            return other, its
    return track, solution


def _with_height(solution: Solution, base_height: float | None) -> Solution:
    """The fit takes the floor to be at z = 0."""
    values, uncertainty = solution.values.copy(), solution.uncertainty.copy()
    if base_height is None and values[Z] > _LOWEST_AXLE:
        values[Z], uncertainty[Z] = 0.0, math.inf
    elif solution.shown[Z]:
        values[Z] -= base_height or 0.0
    return solution._replace(values=values, uncertainty=uncertainty)


def _advice(track: Track, solution: Solution, base: str, base_height: float | None) -> Iterator[str]:
    def unshown(*axes: int) -> str:
        return ", ".join(NAMES[k] for k in axes if not solution.shown[k])

    if names := unshown(X, Y):
        yield f"{names}: drive more turns, left and right, tight and wide; a few figures of eight will do"
    if unshown(YAW):
        yield "yaw: drive some metres straight, past corners, posts or racks"
    if unshown(TIME):
        yield "time offset: start, stop and turn briskly, several times"
    if track.flat:
        yield "z, roll, pitch: no drive shows these in 2D; measure them with a rule and a spirit level"
    elif unshown(Z):
        turn = ", or drive more turns for the angles" * bool(unshown(ROLL, PITCH))
        yield f"{unshown(Z, ROLL, PITCH)}: drive where the sensor sees a level, open floor{turn}"
    elif names := unshown(ROLL, PITCH):
        yield f"{names}: drive on a more even floor"
    if solution.shown[Z] and not _with_height(solution, base_height).shown[Z]:
        yield f"z: the floor is {solution.values[Z]:.3f} m below {base}; if it should not be, give --base-height"


def _problem(track: Track, solution: Solution) -> str:
    if not len(track.seconds) and track.skips:
        return f"none of its scans can be used: {track.skips[0].reason}"
    if not solution.shown[:SCALE].any():
        return "the drive shows nothing of it; drive for a minute, with turns and stops, where walls are in view"
    if angle := hand_eye.knock(Spans(track)):
        return f"it turned by {math.degrees(angle):.0f}° on its mount during the drive; fix it in place and drive again"
    return ""


def calibrate(replay: Replay, prior: PriorMap | None, base_height: float | None, progress: Progress) -> Calibration:
    """`base_height` is that of the base frame over the floor, if the user has given it."""
    survey, settings, base = replay.survey, replay.settings, replay.settings.base_frame_id
    if not settings.odom_topic and settings.odom_frame_id not in survey.ancestors(base)[1:]:
        raise InputError("this bag has no odometry, which the scans are held against; record /tf or the odometry too")
    streams, frames, sensors = read_streams(replay), first_frames(survey), []
    if not streams.sensors:
        raise InputError("this stretch of the bag has no readable scans; give a longer one")
    for step in clock_steps(streams):
        raise InputError(f"{step.text}. --start and --duration choose a stretch without the step")
    if base_height is None and (T_footprint_base := frames.lookup("base_footprint", base, 0)) is not None:
        base_height = float(T_footprint_base[2, 3])
    for stream in streams.sensors:
        if not survey.linked(stream.frame, base):
            raise InputError(f"TF does not link {stream.frame} to {base}; record /tf_static, with a rough mount")
        if sum(other.frame == stream.frame for other in streams.sensors) > 1:
            raise InputError(f"several topics are in the frame {stream.frame}; choose one with --topic")
    for stream in streams.sensors:
        track, found = _settle(replay, stream, prior, progress)
        problem = _problem(track, found)
        solution = _NOTHING if problem else _with_height(found, base_height)
        advice = [] if problem else list(_advice(track, found, base, base_height))
        halves = None if problem else hand_eye.halves(Spans(track))
        halves = halves and (_with_height(halves[0], base_height), _with_height(halves[1], base_height))
        edge = survey.statics.get(stream.frame) if stream.frame not in survey.ancestors(base) else None
        T_base_tf = frames.lookup(base, stream.frame, 0) if track.T_base_tf is None else track.T_base_tf
        if T_base_tf is None:
            raise InputError(f"TF's {base} -> {stream.frame} is not a valid pose; check its publisher")
        T_parent_base = se3.from_xyz_quaternion(edge.pose) @ se3.invert(T_base_tf) if edge else np.eye(4)
        result = solution, halves, problem, advice, edge.parent if edge else "", T_parent_base
        sensors.append(SensorCalibration(stream, track, T_base_tf, *result))
    return Calibration(base, sensors)
