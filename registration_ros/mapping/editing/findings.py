"""Whether an edited map is fit for use."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.geometry.samples import some_of
from registration_ros.mapping.editing.edit import LEVEL, Edit, Edited
from registration_ros.mapping.editing.survey import CLOSE, USABLE, far_error, on_one_line

_FEWEST_POINTS, _FEWEST_FLAT = 500, 100
_SMALLEST, _SMALLEST_CUT = 1.0, 5.0  # metres across: of any map, and of what is left of a larger one
_SPARSEST = 1.0  # metres between points
_THICK, _THICKEST = 0.15, 0.6  # metres
_LEAST_CROSSING = 0.02
_LEAST_SHARE = 0.65


class Findings(NamedTuple):
    faults: list[str]  # each makes it unfit
    remarks: list[str]


def _bounds(points: np.ndarray) -> np.ndarray:
    return np.percentile(some_of(points, 50_000)[:, :2], [0.5, 99.5], axis=0)


def judge(edit: Edit, edited: Edited) -> Findings:
    findings = Findings([], list(edited.remarks))
    _judge_alignment(edit, edited, findings)
    _judge_placement(edited, findings)
    _judge_content(edited, findings)
    return findings


def _judge_content(edited: Edited, findings: Findings) -> None:
    surfaces, count, across = edited.surfaces, len(edited.points), math.dist(*_bounds(edited.points))
    mostly_cut = len(edited.removed) > count
    if count < (_FEWEST_FLAT if edited.flat else _FEWEST_POINTS) or (mostly_cut and across < _SMALLEST_CUT):
        findings.faults.append(f"Too little is left to localize in: {count:,} points, {across:.1f} m across.")
    elif across < _SMALLEST or surfaces.spacing > _SPARSEST:
        size = f"The map is {across:,.2f} m across, with points {surfaces.spacing:,.2f} m apart"
        findings.faults.append(f"{size}; check its unit. Millimetres need --scale 0.001, and feet 0.3048.")
    elif math.isnan(surfaces.thickness) or not edited.plan.occupied.any():
        findings.faults.append("The map has no walls to localize against.")
    elif surfaces.crossing < _LEAST_CROSSING:
        findings.faults.append("All the walls run one way, so nothing fixes the position along them; keep more of it.")
    elif surfaces.thickness > _THICK:
        thick = f"The walls are {100 * surfaces.thickness:.0f} cm thick"
        line = f"{thick}, which costs accuracy; if they are doubled on the plan, map the site again."
        (findings.faults if surfaces.thickness > _THICKEST else findings.remarks).append(line)
    if edited.floor and edited.floor.tilt > LEVEL:
        slope = f"The floor slopes by {math.degrees(edited.floor.tilt):.1f}°"
        findings.remarks.append(f"{slope}; if the real one does not, use --level.")


def _judge_alignment(edit: Edit, edited: Edited, findings: Findings) -> None:
    survey, alignment = edit.survey, edited.alignment
    if survey is None or alignment is None:
        return
    worst = int(alignment.distances.argmax())
    if (distance := alignment.distances[worst]) > CLOSE:
        line = f"Point {survey.names[worst]} is {distance:.2f} m off. {alignment.explanation}"
        (findings.faults if distance > USABLE else findings.remarks).append(line.strip())
    elif (error := far_error(survey, alignment, _bounds(edited.points))) > CLOSE:
        line = f"The points are close together, so the map's far end may be {error:.2f} m off; add one there."
        findings.remarks.append(line)
    if on_one_line(survey.surveyed):
        findings.remarks.append("Points on one line cannot show a mistake such as swapped x and y; add one beside it.")


def _judge_placement(edited: Edited, findings: Findings) -> None:
    if (placement := edited.placement) is None:
        return
    if (worst := placement.apart) > CLOSE:
        line = f"The two maps differ in shape by {worst:.2f} m; one of them is bent, or its scale is off."
        (findings.faults if worst > USABLE else findings.remarks).append(line)
    if placement.share < _LEAST_SHARE:
        findings.remarks.append(f"Only {100 * placement.share:.0f} % of it lies on the other map; check the plan.")
