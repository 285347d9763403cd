"""A map's report, and the few lines of it that are printed."""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

from registration_ros.mapping.site_map import Atlas
from registration_ros.mapping.verdict import Judgement
from registration_ros.replay.page import Page, Place, Verdict
from registration_ros.replay.plan import Plan
from registration_ros.replay.results import Results
from registration_ros.replay.run_page import add_details, add_scans, draw_drive, duration, stop_places

_LOOP, _ADDED, _REMOVED = "#e8590c", "#1971c2", "#e8590c"
_COLOURS = {"gap": "#c92a2a", "open loop": "#c92a2a", "strained": "#e8590c", "weak": "#9c36b5", "ambiguous": "#1971c2"}
_TOLD_ABOVE = ("unfit_because", "remarks", "places")
_GAPS_TOLD = 5


def verdict_of(summary: dict[str, Any]) -> Verdict:
    figures = [(f"{summary['metres_mapped']:,.0f} of {summary['metres_driven']:,.0f} m", "mapped")]
    if "updated_from" in summary:
        figures += [(f"{summary[f'{name}_points']:,}", f"points {name}") for name in ("added", "removed")]
    figures.append((str(summary["loops"]), "loop closures"))
    for name, label in (("closure_residual_m", "left by a closure"), ("wall_thickness_m", "thick walls")):
        figures += [] if summary[name] is None else [(f"{100 * summary[name]:.1f} cm", label)]
    gaps = [
        f"A gap of {duration(stop['seconds'])} at ({stop['x']:.1f}, {stop['y']:.1f}): {stop['reason']}."
        for stop in summary["stop_list"]
    ]
    gaps[_GAPS_TOLD:] = [f"The report lists all {len(gaps)} gaps."] * (len(gaps) > _GAPS_TOLD)
    reasons = [*summary["unfit_because"], *gaps, *summary["remarks"], *summary["notes"]]
    if summary["unfit_because"]:
        return Verdict("bad", "The map is not fit for use.", reasons, figures)
    return Verdict("warning" if reasons else "good", "The map is fit for use.", reasons, figures)


def write_map_report(
    path: Path, title: str, summary: dict[str, Any], atlas: Atlas, judgement: Judgement, results: Results
) -> None:
    site, page, plan = atlas.maps[0], Page(title, verdict_of(summary)), Plan()
    gaps = [place._replace(text=place.text.replace("Stop", "Gap", 1)) for place in stop_places(results, summary)]
    places = [("gap", place) for place in gaps] + [
        (spot.kind, Place(str(number), spot.text, spot.position.tolist(), colour=_COLOURS[spot.kind]))
        for number, spot in enumerate(judgement.spots, len(gaps) + 1)
    ]
    plan.grid(*site.plan)
    draw_drive(plan, results, coloured=False)
    plan.lines("loop closure", judgement.loops, _LOOP)
    for name in _COLOURS:
        plan.places(name, [place for kind, place in places if kind == name])
    page.section("The map from above")
    page.figure(plan.figure())
    if places:
        page.section("Places to look at", "Click one to see it on the plan.")
        rows = ((kind, "{:.1f}, {:.1f}".format(*cast(Any, place.position)), place.text) for kind, place in places)
        page.table(("Kind", "x, y (m)", "What it means"), rows, [place for _, place in places])
    if atlas.old is not None:
        changes = Plan()
        changes.grid(*site.plan, colour="#adb5bd")
        for name, points, colour in (("removed", site.removed, _REMOVED), ("added", site.added, _ADDED)):
            changes.cloud(f"{name}: {len(points):,} points", points, site.plan.resolution, colour)
        page.section("Changes")
        page.figure(changes.figure())
    for piece in atlas.maps[1:]:
        apart = Plan()
        apart.grid(*piece.plan)
        page.section(f"{piece.name}.pcd", "It is in a frame of its own.")
        page.figure(apart.figure())
    add_scans(page, results, gaps)
    add_details(page, {name: value for name, value in summary.items() if name not in _TOLD_ABOVE})
    page.write(path)
