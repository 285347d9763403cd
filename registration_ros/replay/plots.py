"""The report's figures."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from registration_ros.replay.results import STATES, Results

_PATH, _SCAN = "#0b5cad", "#e8590c"
_STATE_COLOURS = ("#adb5bd", "#4dabf7", "#2f9e44", "#f2c037", "#9c36b5", "#e03131")  # in the order of State
_BAND = (0.3, 2.5)  # heights above the base that show walls and racks, without floor or ceiling


def _band(points: np.ndarray, low: float, high: float) -> np.ndarray:
    inside = points[(points[:, 2] > low + _BAND[0]) & (points[:, 2] < high + _BAND[1])]
    return inside if len(inside) > 0.05 * len(points) else points


def _dots(axes: Axes, points: np.ndarray, size: float, colour: str, label: str, alpha: float = 1.0) -> None:
    axes.plot(*points.T, ls="", marker="o", ms=size, mew=0, color=colour, alpha=alpha, label=label)


def map_figure(results: Results, map_points: np.ndarray | None, upright: bool = True) -> Figure:
    """The path and some aligned scans over the map, and one of those scans from close by."""
    scans = results.scans
    path = np.column_stack([scans["x"], scans["y"], scans["z"]])
    known = path[np.isfinite(path[:, 0])]
    ground = np.empty((0, 3)) if map_points is None else map_points
    clouds = [points for _, points in results.aligned]
    shown = [0, 1]
    if upright and len(known):
        ground = _band(ground, known[:, 2].min(), known[:, 2].max())
        clouds = [_band(points, T[2, 3], T[2, 3]) for T, points in results.aligned]
    elif not upright and len(everything := np.vstack([ground, *clouds])):
        shown = sorted(np.argsort(everything.std(0))[1:].tolist())  # look along the thinnest axis
    # A line across a relocalization would show a drive that never was.
    steps = np.linalg.norm(np.diff(path, axis=0), axis=1)
    usual = np.nanmedian(steps) if np.isfinite(steps).any() else 0.0
    path = np.insert(path, np.flatnonzero(steps > 1.0 + 5 * usual) + 1, np.nan, axis=0)

    figure = Figure((12, 6.4))
    whole, close = figure.subplots(1, 2, gridspec_kw={"width_ratios": (3, 2), "wspace": 0.16})
    figure.subplots_adjust(0.07, 0.09, 0.99, 0.94)
    whole.set_title("Path and aligned scans")
    close.set_title("One aligned scan")
    if len(ground):
        _dots(whole, ground[:: len(ground) // 100_000 + 1, shown], 1.2, "#495057", "map", 0.5)
    if clouds:
        _dots(whole, np.vstack(clouds)[:, shown], 1.3, _SCAN, "scans")
        middle = len(clouds) // 2
        centre, scan = results.aligned[middle][0][shown, 3], clouds[middle][:, shown]
        reach = 1.1 * np.percentile(np.abs(scan - centre).max(1), 85) + 0.1 if len(scan) else 1.0
        near = ground[(np.abs(ground[:, shown] - centre) < 1.5 * reach).all(1)][:, shown]
        _dots(close, near[:: len(near) // 50_000 + 1], 3.5, "#adb5bd", "map")
        _dots(close, scan, 2.5, _SCAN, "scan")
        close.plot(*centre, "o", color=_PATH)
        close.set(xlim=centre[0] + (-reach, reach), ylim=centre[1] + (-1.3 * reach, 1.3 * reach))
    whole.plot(*known[:1, shown].T, "o", color=_PATH, ms=2.5, mew=4, label="_start")
    for axes in (whole, close):
        axes.plot(*path[:, shown].T, color=_PATH, lw=1.6, label="path")
        axes.set(xlabel=f"{'xyz'[shown[0]]} (m)", ylabel=f"{'xyz'[shown[1]]} (m)")
        axes.set_aspect("equal", "datalim" if axes is whole else "box")
    whole.legend(loc="upper right", markerscale=5)
    return figure


def scans_figure(results: Results) -> Figure:
    """State, fitness, RMSE and time, scan by scan."""
    scans = results.scans
    # A clock that jumps back, or far ahead, would fold or flatten the plot.
    steps = np.diff(scans["time"], prepend=scans["time"][:1])
    time = np.cumsum(np.where(np.abs(steps) < 60, steps, 0.0))
    figure = Figure((12, 7))
    state, fitness, rmse, ms = figure.subplots(4, sharex=True, gridspec_kw={"height_ratios": (1.3, 1, 1, 1)})
    figure.subplots_adjust(0.09, 0.08, 0.99, 0.98)
    for index, colour in enumerate(_STATE_COLOURS):
        when = time[scans["state"] == index]
        state.plot(when, np.full(len(when), index), "|", color=colour, ms=10, mew=2)
    state.set(yticks=range(len(STATES)), yticklabels=[name.value for name in STATES], ylim=(-0.6, len(STATES) - 0.4))
    for axes, values, label in (
        (fitness, scans["fitness"], "fitness"),
        (rmse, 100 * scans["rmse"], "inlier RMSE (cm)"),
        (ms, scans["ms"], "time per scan (ms)"),
    ):
        axes.plot(time, values, ".-", color=_PATH, lw=0.7, ms=2)
        axes.set(ylabel=label, ylim=(0, 1.02 if axes is fitness else None))
        axes.grid(alpha=0.3)
    ms.set_xlabel("seconds from the first scan")
    return figure
