"""A map's report."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from registration_ros.mapping.site_map import SiteMap
from registration_ros.replay.page import Page, Verdict
from registration_ros.replay.plan import Plan
from registration_ros.replay.results import Results
from registration_ros.replay.run_page import add_details, add_scans, add_stops, draw_drive, stop_places

_LOOP, _ADDED, _REMOVED = "#e8590c", "#1971c2", "#e8590c"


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
