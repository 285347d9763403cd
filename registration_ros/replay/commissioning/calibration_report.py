"""A calibration in words: for the terminal, and as a page."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from registration_ros.geometry import se3
from registration_ros.replay.charts import Series, charts
from registration_ros.replay.commissioning.calibration import Calibration, SensorCalibration
from registration_ros.replay.commissioning.hand_eye import NAMES, SCALE, TIME, YAW, Solution, X, Y, by_scans
from registration_ros.replay.commissioning.spans import Spans
from registration_ros.replay.page import Page, Verdict

_DEGREES = math.degrees(1)
_UNITS = [(100, " cm")] * 3 + [(_DEGREES, "°")] * 3 + [(1000, " ms"), (100, " %"), (100, " %"), (_DEGREES, "°/m")]
_LABELS = [name.replace("_", " ") for name in NAMES]
_WHEELS = "By how much the odometry overstates distances and turns, and how it turns left while driving straight."


def _figure(solution: Solution, k: int) -> str:
    (factor, unit), decimals = _UNITS[k], 1 if k == TIME else 2
    if not solution.shown[k]:
        return "not shown"
    return f"{solution.values[k] * factor:+.{decimals}f} ± {solution.uncertainty[k] * factor:.{decimals}f}{unit}"


def _rows(sensor: SensorCalibration) -> Iterator[list[str]]:
    """The name, the value in TF, the value found, and the change."""
    before, after = (
        (*se3.to_xyz_rpy(T), offset)
        for T, offset in ((sensor.T_base_tf, 0.0), (sensor.T_base_sensor, sensor.solution.values[TIME]))
    )
    for k, unit in enumerate(["m"] * 3 + ["rad"] * 3 + ["s"]):
        yield [
            f"{_LABELS[k]} ({unit})",
            *(f"{round(v[k], 4) + 0.0:.4f}" for v in (before, after)),
            _figure(sensor.solution, k),
        ]


def _clear(solution: Solution) -> np.ndarray:
    return np.abs(solution.values) > solution.uncertainty


def _tf_lines(sensor: SensorCalibration) -> list[str]:
    if not sensor.parent or not sensor.solution.shown[:TIME].any():
        return []
    pose = [f"{round(value, 5) + 0.0:.5f}" for value in se3.to_xyz_rpy(sensor.T_parent_base @ sensor.T_base_sensor)]
    options = " ".join(f"--{name} {value}" for name, value in zip(NAMES, pose, strict=False))
    frames = f"--frame-id {shlex.quote(sensor.parent)} --child-frame-id {shlex.quote(sensor.stream.frame)}"
    return [
        f"ros2 run tf2_ros static_transform_publisher {options} {frames}",
        f'<origin xyz="{" ".join(pose[:3])}" rpy="{" ".join(pose[3:])}"/>',
    ]


def _actions(sensor: SensorCalibration) -> Iterator[str]:
    """What follows from the result; the TF lines come after the last."""
    clear, frame = _clear(sensor.solution), sensor.stream.frame
    if clear[TIME]:
        yield f"Have the driver add {sensor.solution.values[TIME]:+.4f} s to its stamps, if the odometry's are right."
    if sensor.track.adjustment.rays_reversed:
        yield "The scanner measures its rays in the opposite order to what its messages say; that is allowed for."
    if _tf_lines(sensor):
        edge = f"{sensor.parent} -> {frame}, as a command or in the URDF's joint"
        yield f"Replace {edge}:" if clear[:TIME].any() else f"TF agrees with the drive. As measured, {edge}:"
    elif clear[:TIME].any():
        yield f"No static transform of its own places {frame} on the base; apply the change where its mount is set."


def verdict(calibration: Calibration) -> Verdict:
    sensors = calibration.sensors
    if problems := [f"{sensor.stream.frame}: {sensor.problem}" for sensor in sensors if sensor.problem]:
        return Verdict("bad", "Not calibrated" if len(problems) == len(sensors) else "Not all calibrated", problems)
    reasons = []
    for sensor in sensors:
        changes = [f"{_LABELS[k]} {_figure(sensor.solution, k)}" for k in range(SCALE) if _clear(sensor.solution)[k]]
        reasons.append(f"{sensor.stream.frame}: {', '.join(changes) or 'no change beyond the uncertainty'}")
    if all(sensor.solution.shown[[X, Y, YAW, TIME]].all() for sensor in sensors):
        return Verdict("good", "Calibrated", reasons)
    return Verdict("warning", "Calibrated in part: the drive did not show everything", reasons)


def lines(calibration: Calibration) -> Iterator[str]:
    for sensor in calibration.sensors:
        yield f"{sensor.stream.frame} on {sensor.stream.topic}, in {calibration.base}:"
        if sensor.problem:
            yield from (f"  not calibrated: {sensor.problem}", "")
            continue
        for name, before, after, change in (["", "as it is", "found", "change (95 %)"], *_rows(sensor)):
            yield f"  {name:16}{before:>9}{after:>10}   {change}"
        yield from (f"  Not shown, {line}." for line in sensor.advice)
        yield from (f"  {line}" for line in _actions(sensor))
        yield from (f"    {line}" for line in _tf_lines(sensor))
        yield ""
    yield "Wheels: " + ", ".join(f"{_LABELS[k]} {_figure(calibration.wheels, k)}" for k in range(SCALE, len(NAMES)))


def _misses(sensor: SensorCalibration) -> list[Series]:
    spans, series = Spans(sensor.track), []
    seconds, order = spans.ends - spans.starts, spans.starts - sensor.stream.lead
    for name, values, colour in (
        ("as it is", np.zeros(len(NAMES)), "#adb5bd"),
        ("found", sensor.solution.values, "#0b5cad"),
    ):
        misses = (spans.rolled(values[TIME]) - by_scans(spans, values)[:, :3]) / seconds[:, None] * (100, 100, _DEGREES)
        for k, chart in enumerate(("forward (cm/s)", "sideways (cm/s)", "turning (°/s)")):
            series.append(Series(chart, order, misses[:, k], name * (k == 0), colour))
    return series


def write_report(path: Path, calibration: Calibration, facts: dict[str, object]) -> None:
    page = Page("Calibration", verdict(calibration))
    for sensor in calibration.sensors:
        meaning = f"In {calibration.base}. The change is along and about its axes; ± is the 95 % uncertainty."
        page.section(f"{sensor.stream.frame} on {sensor.stream.topic}", sensor.problem or meaning)
        if not sensor.problem:
            halves = sensor.halves or ()
            columns = ["", "as it is", "found", "change", *(["first half alone", "second half alone"] * bool(halves))]
            page.table(columns, [[*row, *(_figure(half, k) for half in halves)] for k, row in enumerate(_rows(sensor))])
            page.bullets([*(f"Not shown, {line}." for line in sensor.advice), *_actions(sensor)])
            if tf_lines := _tf_lines(sensor):
                page.code("\n".join(tf_lines))
        if sensor.track.comparable and len(Spans(sensor.track).starts):
            page.text("The wheels' speed less the scans'. What is left after calibration should be noise about zero.")
            page.figure(charts(_misses(sensor)))
    page.section("Wheels", f"{_WHEELS} The localizer learns these by itself.")
    page.facts({_LABELS[k]: _figure(calibration.wheels, k) for k in range(SCALE, len(NAMES))})
    page.section("What was used")
    page.facts(facts)
    page.write(path)
