"""Lays a map onto surveyed points, and says what keeps it from fitting them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.registration.kabsch import fit_pairs

CLOSE, USABLE = 0.05, 0.15  # metres that a point may be off: with no remark, and at all
PICKING = 0.02  # the least error of a point that was picked in a map
_LEAST_SPREAD = 0.1  # metres


class SurveyPoints(NamedTuple):
    names: list[str]
    in_map: np.ndarray  # N x 3; a height that is not given is NaN
    surveyed: np.ndarray


class Alignment(NamedTuple):
    T_site_map: np.ndarray
    residuals: np.ndarray  # N x 3: where each point ends up, less where it should be
    scale: float  # by which the map would fit best; it is not applied
    explanation: str  # of a poor fit, with the remedy

    @property
    def distances(self) -> np.ndarray:
        return np.sqrt(np.nansum(self.residuals**2, axis=1))


def _fit(source: np.ndarray, target: np.ndarray, scale: bool = False) -> tuple[np.ndarray, float]:
    """With the worst distance that it leaves."""
    T = fit_pairs(source, target, np.ones(len(source)), scale)
    return T, float(np.linalg.norm(source @ T[:-1, :-1].T + T[:-1, -1] - target, axis=1).max())


def align(points: SurveyPoints, up: np.ndarray | None, scaled_by: float) -> Alignment:
    """Turns about z and shifts. It tilts only if the heights insist, and never without `up`, the floor's normal."""
    ours, theirs = points.in_map, points.surveyed
    if min(np.ptp(rows[:, :2], axis=0).max() for rows in (ours, theirs)) < _LEAST_SPREAD:
        raise InputError("these points do not fix a heading; give at least two that are metres apart")
    T, rises = np.eye(4), theirs[:, 2] - ours[:, 2]
    T[np.ix_((0, 1, 3), (0, 1, 3))] = _fit(ours[:, :2], theirs[:, :2])[0]
    known, axes = np.isfinite(rises), 2
    T[2, 3] = rises[known].mean() if known.any() else 0.0
    if up is not None and known.all() and np.abs(rises - T[2, 3]).max() > CLOSE and not on_one_line(ours):
        tilted, worst = _fit(ours, theirs)
        # Some tilt fits any three heights, a mistyped one too, so the floor or a fourth point must agree.
        if worst < USABLE and (tilted[2, :3] @ up > up[2] or (len(ours) > 3 and worst < CLOSE)):
            T, axes = tilted, 3
    residuals = se3.transform(T, np.nan_to_num(ours)) - theirs
    residuals[~known, 2] = np.nan
    ours, theirs = ours[:, :axes], theirs[:, :axes]
    scale = float(np.linalg.norm(_fit(ours, theirs, scale=True)[0][:-1, 0]))
    return Alignment(T, residuals, scale, _explain(points.names, ours, theirs, residuals, scale * scaled_by))


def on_one_line(rows: np.ndarray) -> bool:
    spreads = np.linalg.svd(rows[:, :2] - rows[:, :2].mean(axis=0), compute_uv=False)
    return bool(spreads[-1] < 0.05 * spreads[0])


def _explain(names: list[str], ours: np.ndarray, theirs: np.ndarray, residuals: np.ndarray, scale: float) -> str:
    worst = _fit(ours, theirs)[1]
    if worst <= CLOSE:
        mend = "check their heights, or add --level" if np.nanmax(np.abs(residuals)) > CLOSE else ""
        return mend and f"The points fit from above, but not in height; {mend}."
    far_better = max(worst / 3, PICKING)
    if _fit(ours[:, :2], theirs[:, 1::-1])[1] < far_better:
        return "The points fit as a mirror image; x is probably a northing, so swap the columns x and y."
    if _fit(ours, theirs, scale=True)[1] < far_better:
        return (
            f"The map's scale is off, which is not corrected unasked; if the points are right, use --scale {scale:.6g}."
        )
    if len(ours) > 3:
        rest = [_fit(np.delete(ours, k, axis=0), np.delete(theirs, k, axis=0))[1] for k in range(len(ours))]
        if min(rest) < min(far_better, USABLE):
            return f"The others fit without point {names[int(np.argmin(rest))]}; check that one, or remove it."
    return "A point may be mistyped, or the map may be bent; check the points, and add more."


def far_error(points: SurveyPoints, alignment: Alignment, corners: np.ndarray) -> float:
    """What the points' errors may grow to, through the heading, at these places in the site: one standard deviation."""
    places = points.surveyed[:, :2]
    error = max(PICKING, math.sqrt(np.sum(alignment.residuals[:, :2] ** 2) / (2 * len(places) - 3)))
    centre = places.mean(axis=0)
    return float(error * np.linalg.norm(corners[:, :2] - centre, axis=1).max() / np.linalg.norm(places - centre))
