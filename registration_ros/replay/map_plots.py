"""The figures of a map's report."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from registration_ros.mapping.site_map import SiteMap
from registration_ros.replay.page import Page, Verdict
from registration_ros.replay.plan import Plan
from registration_ros.replay.results import Results
from registration_ros.replay.run_page import add_details, add_scans, add_stops, draw_drive, stop_places

_PATH, _LOOP, _ADDED, _REMOVED = "#0b5cad", "#e8590c", "#1971c2", "#e8590c"
_MOST_PIXELS, _MOST_DOTS = 1200, 100_000


def write_map_report(path: Path, title: str, summary: dict[str, Any], site: SiteMap, results: Results) -> None:
    headline = f"The map holds {summary['trusted']:,} of the drive's {summary['scans']:,} scans."
    figures = [(f"{summary['metres']:,.0f} m", "mapped"), (f"{len(site.points):,}", "points")]
    if "loops" in summary:
        figures.append((str(summary["loops"]), "loops closed"))
    page = Page(title, Verdict("warning" if summary["notes"] else "good", headline, summary["notes"], figures))
    plan, places = Plan(), stop_places(results, summary)
    plan.grid(*site.plan)
    draw_drive(plan, results, coloured=False)
    plan.lines("loop closure", site.loops, _LOOP)
    plan.places("stop", places)
    page.section("The map from above")
    page.figure(plan.figure())
    add_stops(page, summary, places)
    if "updated_from" in summary:
        changes = Plan()
        changes.grid(*site.plan, colour="#adb5bd")
        for name, points, colour in (("removed", site.removed, _REMOVED), ("added", site.added, _ADDED)):
            changes.cloud(f"{name}: {len(points):,} points", points, site.plan.resolution, colour)
        page.section("Changes")
        page.figure(changes.figure())
    add_scans(page, results, places)
    add_details(page, summary)
    page.write(path)


def plan_figure(site: SiteMap, results: Results) -> Figure:
    """The map from above, with the path and the loops."""
    figure, axes = _plan(site, 0)
    scans = results.scans
    axes.plot(scans["x"], scans["y"], color=_PATH, lw=1.3, label="path")
    first = np.flatnonzero(np.isfinite(scans["x"]))[:1]
    axes.plot(scans["x"][first], scans["y"][first], "o", color=_PATH, label="start")
    for k, ends in enumerate(site.loops):
        axes.plot(*ends[:, :2].T, "o-", color=_LOOP, lw=2, ms=4, label="_" if k else "loop closure")
    axes.legend(loc="upper right")
    return figure


def changes_figure(site: SiteMap) -> Figure:
    """What an update took away and added, from above."""
    figure, axes = _plan(site, 150)
    for points, colour, label in ((site.removed, _REMOVED, "removed"), (site.added, _ADDED, "added")):
        some = points[:: len(points) // _MOST_DOTS + 1, :2]
        axes.plot(*some.T, "o", ms=1.5, mew=0, alpha=0.5, color=colour, label=f"{label}: {len(points):,} points")
    axes.legend(loc="upper right", markerscale=6)
    return figure


def _plan(site: SiteMap, darkest: int) -> tuple[Figure, Axes]:
    occupied, free, (x, y), resolution = site.plan
    shades = np.where(occupied, np.uint8(darkest), np.where(free, np.uint8(255), np.uint8(225)))
    step = max(shades.shape) // _MOST_PIXELS + 1
    for axis in (0, 1):  # the darkest of each group, so that thin walls survive
        shades = np.minimum.reduceat(shades, np.arange(0, shades.shape[axis], step), axis)
    height, width = np.multiply(shades.shape, step * resolution)
    figure = Figure((12, 8))
    figure.subplots_adjust(0.07, 0.07, 0.99, 0.99)
    axes = figure.subplots()
    axes.imshow(shades, "gray", vmin=0, vmax=255, origin="lower", extent=(x, x + width, y, y + height))
    axes.set(xlabel="x (m)", ylabel="y (m)", facecolor=str(225 / 255))
    axes.set_aspect("equal", "datalim")
    return figure, axes
