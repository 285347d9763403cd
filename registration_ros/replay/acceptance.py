"""Runs a replay to its end, and says whether a vehicle could have relied on the localizer."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from registration_ros.localization.estimate import Estimate
from registration_ros.replay.charts import Series
from registration_ros.replay.driver import Replay
from registration_ros.replay.page import Page, Verdict
from registration_ros.replay.plan import Plan, walls_of
from registration_ros.replay.results import POSE, Results
from registration_ros.replay.run_page import add_details, add_scans, add_stops, draw_drive, duration, stop_places
from registration_ros.replay.stops import stretch_of
from registration_ros.replay.truth import Errors, compare, error_summary, read_truth
from registration_ros.simulation.scoring import WRONG_METRES, WRONG_RADIANS

if TYPE_CHECKING:
    from registration_ros.localization.localizer import Localizer
    from registration_ros.localization.prior_map import PriorMap

_SLOW_START = 10.0  # seconds to the first pose
_LEAST_IN_BOUND = 0.9  # of a 95 % bound
_MOST_STOPPED = 0.05  # of the time
_MAP_POINTS, _SCAN_CELL = 2_000_000, 0.03


class Outcome(NamedTuple):
    line: str  # the verdict, for standard output
    problem: str  # for standard error, unless the status is 0
    status: int


def report_run(
    folder: str | Path,
    estimates: Iterable[tuple[Estimate, float]],
    replay: Replay,
    localizer: Localizer,
    prior: PriorMap | None,
    setup_s: float,
    truth_path: str | None = None,
) -> Outcome:
    """Writes all of `localize`'s files. The bag must still be open."""
    truth = read_truth(truth_path) if truth_path else None
    settings, results, began = replay.settings, Results(folder), time.perf_counter()
    results.record(estimates, stretch_of(replay))
    replay_s, errors, scored, problem, status = time.perf_counter() - began, None, {}, "", 0
    if not results.trusted.any():
        problem, status = f"no pose was found: {results.last_reason or 'no scan in this stretch of the bag'}", 1
    elif truth is not None and (errors := errors_of(results, truth, align=prior is None)):
        deviation = results.scans["deviation"][errors.scans] if prior else None
        scored = {"truth": {"file": truth_path, "aligned": prior is None, **error_summary(errors, deviation)}}
    elif truth is not None:
        ours, theirs = (f"{t.min():.1f} to {t.max():.1f} s" for t in (results.scans["time"], truth[:, 0]))
        remedy = "give this drive's reference, stamped in seconds by the sensor's clock"
        problem, status = f"{truth_path} covers no pose: it runs from {theirs}, and the scans from {ours}; {remedy}", 2
    summary = results.summarize(
        settings,
        localizer.searches,
        localizer.search_seconds,
        setup_s,
        replay_s=round(replay_s, 3),
        bag=str(replay.bag.path),
        map=settings.map_path,
        map_hash=prior.identity if prior else None,
        sensors=settings.cloud_topics + settings.scan_topics,
        base_frame=settings.base_frame_id,
        faults=replay.faults,
        notes=replay.bag.notes,
        **scored,
    )
    verdict = judge(summary, problem)
    ground, cell = (prior.sample(_MAP_POINTS), prior.surface.size) if prior else (np.zeros((0, 3)), 0.0)
    write_page(results, summary, verdict, plan_of(results, ground, cell, replay.upright), errors)
    pace = f", {summary['median_ms']:.2f} ms a scan" if summary["trusted"] else ""
    lines = [verdict.headline, *_accuracy(summary), f"{summary['trusted']} of {summary['scans']} poses trusted{pace}"]
    return Outcome("\n".join(lines), problem, status)


def errors_of(results: Results, truth: np.ndarray, align: bool) -> Errors | None:
    poses = np.flatnonzero(results.trusted)
    unbroken = ~np.isin(poses, [leg[0] for leg in results.legs[1:]])
    errors = compare(results.columns("time", *POSE)[poses], truth, unbroken, align)
    return errors and errors._replace(scans=poses[errors.scans])


def _percent(share: float) -> str:
    """Rounded down, so that a run with a stop never reads 100 %."""
    decimals = 2 if 0.99 < share < 1 else 1 if 0 < share < 1 else 0
    return f"{math.floor(share * 10 ** (decimals + 2) + 1e-6) / 10**decimals:.{decimals}f} %"


def _accuracy(summary: Mapping[str, Any]) -> list[str]:
    if not (truth := summary.get("truth")):
        return []
    side, length, heading = (truth[name]["p95"] for name in ("sideways_m", "lengthways_m", "heading_deg"))
    errors = f"{100 * side:.1f} cm sideways, {100 * length:.1f} cm lengthways and {heading:.2f}° in heading"
    return [f"Against the reference, the 95 % errors are {errors}."]


def judge(summary: Mapping[str, Any], problem: str = "") -> Verdict:
    stops, metres, truth = summary["stops"], summary["metres"], summary.get("truth", {})
    counted = f"{stops:,} stop{'s' * (stops > 1)}" if stops else "no stop"
    distance = f"{metres:.0f} m" if metres < 1000 else f"{metres / 1000:.1f} km"
    did = "Localized in the map" if summary["map"] else "No map was given. Followed its own motion"
    headline = f"{did} {_percent(summary['availability'])} of the time, with {counted} in {distance}."
    doubts = list(summary["notes"])
    if not summary["map"]:
        doubts.append("Without a map the poses count from where the drive began, and they drift.")
    if outages := sum(stop["outage"] for stop in summary["stop_list"]):
        doubts.append(f"The sensor sent nothing in {outages:,} of the stops.")
    if (summary["first_pose_s"] or 0) > _SLOW_START:
        doubts.append(f"The first pose came after {duration(summary['first_pose_s'])}.")
    if truth.get("in_bound") is not None and truth["in_bound"] < _LEAST_IN_BOUND:
        doubts.append(f"Only {_percent(truth['in_bound'])} of the poses are as close to the reference as they claim.")
    if summary["faults"]:
        doubts.append(f"Faults showed, and are explained below: {', '.join(summary['faults'])}.")
    failures = [f"{problem}."] if problem else []
    if truth.get("wrong") and summary["map"]:
        limits = f"{WRONG_METRES:g} m or {math.degrees(WRONG_RADIANS):g}°"
        headline = f"{truth['wrong']:,} of the trusted poses are wrong. {headline}"
        failures.append(f"A pose is wrong if it is over {limits} from the reference, which must be in the map's frame.")
    stopped = sum(stop["seconds"] for stop in summary["stop_list"]) > _MOST_STOPPED * summary["seconds"]
    rate = summary["stops_per_km"]
    figures = [
        (_percent(summary["availability"]), "available"),
        (f"{rate:.{2 if rate < 10 else 0}f}", "stops per km") if rate is not None else (str(stops), "stops"),
        (distance, "localized"),
        (duration(summary["seconds"]), "recorded"),
        (Path(summary["map"]).name, f"map, hash {summary['map_hash'][:12]}") if summary["map"] else ("none", "map"),
    ]
    return Verdict(
        "bad" if failures or stopped else "warning" if stops or doubts else "good",
        headline if summary["trusted"] else "No pose was found.",
        [*failures, *_accuracy(summary), *doubts],
        figures,
    )


def plan_of(results: Results, ground: np.ndarray, cell: float, upright: bool) -> Plan:
    """`ground` holds points of the map, about `cell` apart."""
    heights, clouds, axes = results.scans["z"][results.trusted], [points for _, points in results.aligned], [0, 1]
    if upright and len(heights):
        ground = walls_of(ground, heights.min(), heights.max())
        clouds = [walls_of(points, T[2, 3], T[2, 3]) for T, points in results.aligned]
    elif not upright and len(everything := np.vstack([ground, *clouds])):
        axes = sorted(np.argsort(everything.std(0))[1:].tolist())  # look along the thinnest axis
    plan = Plan(axes)
    plan.cloud("map", ground, cell, "#656d75")
    if clouds and len(ground):
        plan.cloud("some scans", np.vstack(clouds), min(cell, _SCAN_CELL), "#e8590c", shown=False)
    elif clouds:
        plan.cloud("some scans", scans := np.vstack(clouds), max(np.ptp(scans, axis=0).max() / 700, 0.005))
    draw_drive(plan, results)
    return plan


def write_page(
    results: Results, summary: Mapping[str, Any], verdict: Verdict, plan: Plan, errors: Errors | None
) -> None:
    page, places, series = Page(f"Localization of {summary['bag']}", verdict), stop_places(results, summary), []
    if errors:
        _add_accuracy(page, summary["truth"], summary["trusted"])
        seconds = results.timeline.seconds[errors.scans]
        series = [
            Series("error (cm)", seconds, 100 * errors.lengthways, "lengthways", "#f08c00"),
            Series("error (cm)", seconds, 100 * errors.sideways, "sideways"),
            Series("heading error (°)", seconds, np.degrees(errors.heading)),
        ]
    plan.places("stop", places)
    page.section(
        "Plan",
        "The path's colour is the deviation: how far off the localizer says that it may be, 95 % of the time. "
        "Drag to zoom, and double-click to see it all.",
    )
    page.figure(plan.figure())
    add_stops(page, summary, places)
    add_scans(page, results, places, series)
    add_details(page, summary)
    page.write(results.folder / "report.html")


def _add_accuracy(page: Page, truth: Mapping[str, Any], trusted: int) -> None:
    moved = " The path was first moved rigidly onto it, since there was no map." * truth["aligned"]
    page.section("Accuracy", f"{truth['poses']:,} of {trusted:,} poses were compared with {truth['file']}.{moved}")
    rows = [
        (name, *(f"{100 * truth[f'{name}_m'][kind]:.1f} cm" for kind in ("p95", "worst")))
        for name in ("sideways", "lengthways")
    ]
    rows.append(("heading", *(f"{truth['heading_deg'][kind]:.2f}°" for kind in ("p95", "worst"))))
    page.table(("Error", "95 % within", "Worst"), rows)
    if truth["in_bound"] is not None:
        page.text(f"{_percent(truth['in_bound'])} of them lie within their own deviation; about 95 % should.")
    page.text("These figures include the reference's own error.")
