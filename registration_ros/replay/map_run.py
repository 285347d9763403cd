"""From the bags' replays to a map's folder, with its verdict."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.io.map_files import write_atlas
from registration_ros.io.maps import load_map
from registration_ros.localization.belief import CLICK, Hint
from registration_ros.localization.estimate import Estimate
from registration_ros.localization.localizer import Localizer
from registration_ros.mapping.mapper import Drive, Mapper
from registration_ros.mapping.site_map import Atlas, build_maps
from registration_ros.mapping.updating import OldMap
from registration_ros.mapping.verdict import Judgement, add_look_alikes, judge
from registration_ros.replay.drive_log import DriveLog
from registration_ros.replay.driver import Replay
from registration_ros.replay.map_plots import write_map_report
from registration_ros.replay.results import Results
from registration_ros.replay.stops import stretch_of

_FEWEST_SCANS = 0.8  # share that must be in the map; a blind sensor drives no metres that could be counted
_GUESSED, _MOST_GUESSED = 2.0, 0.05  # metres of deviation, and the share of scans that may have more
_MAPPING = {"max_deviation": 10.0}  # no vehicle drives by these poses, and a vague moment need not end a piece

Progress = Callable[[Iterable[tuple[Estimate, float]], int], Iterable[tuple[Estimate, float]]]


class NoMap(Exception):
    """Nothing could be mapped. The message says why."""


def map_drives(
    replays: Sequence[Replay], old: OldMap | None, folder: Path, progress: Progress, setup_s: float
) -> dict[str, Any]:
    """Writes every file, and returns the summary."""
    settings, began, drive, seconds = replays[0].settings, time.perf_counter(), None, list[float]()
    with contextlib.closing(DriveLog(folder)) as log:
        for replay in replays:
            # The initial pose is the first drive's. In an old map it is only a hint, for when the drive is placed.
            own = replay.settings if drive is None and old is None else replay.settings.updated({"initial_pose": []})
            localizer = Localizer(own.updated(_MAPPING), None)
            drive = _follow(replay, localizer, drive, log, progress)
            seconds += localizer.search_seconds
        if drive is None:
            raise NoMap(f"no pose was found: {log.last_reason or 'no scan in this stretch of the bag'}")
        replayed, start = time.perf_counter(), settings.initial_pose
        atlas = build_maps(
            drive, old, Hint(se3.from_xyz_rpy(start), CLICK, has_height=bool(start[2])) if start else None
        )
        del drive  # the atlas has what is still needed of it
        if not atlas.maps:
            raise NoMap(
                f"the drive has no certain place in {settings.map_path}; check that it is of the same site and "
                "overlaps the map by some 20 m, or give --initial-pose"
            )
        write_atlas(folder, atlas)
        results = Results(folder)
        results.record(log.corrected(atlas), stretch_of(replays[0]) if len(replays) == 1 else None)
    times = {"replay_s": round(replayed - began, 3), "build_s": round(time.perf_counter() - replayed, 3)}
    seams = {leg.end - 1 for leg in log.legs[:-1]}
    results.stops = [stop for stop in results.stops if stop.last not in seams]
    judgement, flat = judge(atlas), not settings.cloud_topics
    _judge_legs(log, atlas, results, judgement)
    if (guessed := float((results.scans["deviation"] > _GUESSED).mean())) > _MOST_GUESSED:
        line = f"In {guessed:.0%} of the scans, nothing fixes the position to {_GUESSED:g} m; record odometry too."
        judgement.faults.append(line)
    if not judgement.faults:
        with contextlib.suppress(InputError):
            add_look_alikes(atlas, judgement, lambda: load_map(folder / ("map.yaml" if flat else "map.pcd"), settings))
    summary = results.summarize(
        settings,
        len(seconds),
        seconds,
        setup_s,
        **times,
        **_facts(atlas, judgement, settings.map_path),
        bag=", ".join(leg.name for leg in log.legs),
        sensors=settings.cloud_topics + settings.scan_topics,
        base_frame=settings.base_frame_id,
        faults={name: text for replay in replays for name, text in replay.faults.items()},
        notes=[note for replay in replays for note in replay.bag.notes],
    )
    write_map_report(folder / "report.html", f"Map from {summary['bag']}", summary, atlas, judgement, results)
    return summary


def _follow(
    replay: Replay, localizer: Localizer, earlier: Drive | None, log: DriveLog, progress: Progress
) -> Drive | None:
    with contextlib.closing(Mapper(localizer, replay.upright, earlier=earlier)) as mapper:
        log.follow(str(replay.bag.path), progress(replay.run(localizer), replay.scans), mapper)
        return mapper.snapshot().result()


def _judge_legs(log: DriveLog, atlas: Atlas, results: Results, judgement: Judgement) -> None:
    for leg in log.legs if len(log.legs) > 1 else ():
        names = [site.name for site in atlas.maps if any(submap in site.corrections for submap in leg.submaps)]
        if "map" not in names:
            where = f"it is in {names[0]}.pcd" if names else "it has too little in it to map"
            judgement.faults.append(f"{leg.name} does not connect to the map; {where}.")
    mapped, scans = int(results.trusted.sum()), len(results.scans)
    if mapped < _FEWEST_SCANS * scans and not judgement.faults:
        judgement.faults.append(f"Only {mapped:,} of {scans:,} scans are in the map ({results.last_reason}).")
    silent = sum(stop.end - stop.start for stop in results.stops if stop.cause is None)
    if silent > (1 - _FEWEST_SCANS) * results.timeline.length and not judgement.faults:
        judgement.faults.append(f"No scans came for {silent:.0f} s of the recording's {results.timeline.length:.0f} s.")


def _facts(atlas: Atlas, judgement: Judgement, old_path: str) -> dict[str, Any]:
    site = atlas.maps[0]
    facts = {
        "fit": not judgement.faults,
        "unfit_because": judgement.faults,
        "remarks": judgement.remarks,
        **{name: round(value, 4) if math.isfinite(value) else None for name, value in judgement.figures.items()},
        "pieces": [f"{piece.name}.pcd" for piece in atlas.maps[1:]],
        "places": [
            {"kind": spot.kind, "x": round(spot.position[0], 2), "y": round(spot.position[1], 2)}
            for spot in judgement.spots
        ],
        "map_points": len(site.points),
        "cleared_points": site.cleared,
    }
    if atlas.old is None:
        return facts | {"levelled": site.levelled}
    return facts | {"updated_from": old_path, "added_points": len(site.added), "removed_points": len(site.removed)}
