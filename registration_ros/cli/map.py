"""The `map` command."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from registration_ros.cli.bag_options import (
    RUN_FILES,
    add_bag_options,
    process_age,
    replay_from,
    settings_from,
    with_progress,
)
from registration_ros.errors import InputError

if TYPE_CHECKING:
    from registration_ros.mapping.site_map import SiteMap

_WHOLE = 0.8  # share of the scans that a map needs, to take an old one's place


def map_command(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    add_bag_options(parser)
    parser.add_argument("--update", metavar="OLD_MAP", help="keep this map's frame, and replace what has changed")
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.io.bag import Bag
    from registration_ros.io.decode import warm_up_decoder
    from registration_ros.io.map_files import MAP_FILES, read_old_map, write_map
    from registration_ros.io.map_sources import map_inputs
    from registration_ros.io.maps import load_map
    from registration_ros.io.outputs import Outputs
    from registration_ros.localization.localizer import Localizer
    from registration_ros.localization.warm_up import warm_up
    from registration_ros.mapping.mapper import Mapper
    from registration_ros.mapping.site_map import build_map
    from registration_ros.replay.drive_log import DriveLog
    from registration_ros.replay.map_plots import write_map_report
    from registration_ros.replay.results import Results

    # The node's parameter file may name the very map that is about to be made, so only --update counts.
    old_path = os.path.abspath(os.path.expanduser(args.update)) if args.update else ""
    settings = settings_from(args, map_path=old_path)
    inputs = [args.bag, args.config, *map_inputs(old_path)]
    with Bag(args.bag) as bag, Outputs("map", inputs, args.overwrite, repeatable=False) as outputs:
        draft = outputs.folder(args.out, MAP_FILES + RUN_FILES)
        replay = replay_from(args, bag, settings)
        settings, prior = replay.settings, load_map(old_path, settings) if old_path else None
        if prior is not None and prior.flat == bool(settings.cloud_topics):
            # A flattened ray passes over what it should have hit, and a flat one would flatten the map.
            kinds = ("2D", "LaserScan") if prior.flat else ("3D", "PointCloud2")
            raise InputError(
                f"{args.update} is a {kinds[0]} map, which only a {kinds[1]} topic can update; "
                "choose one with --topic, or give the map that this sensor made"
            )
        warm_up_decoder()
        warm_up(searching=prior is not None)
        localizer = Localizer(settings, prior)
        setup_s, began = process_age(), time.perf_counter()
        with contextlib.closing(Mapper(localizer, replay.upright)) as mapper:
            log = DriveLog(draft / "estimates", with_progress(replay.run(localizer), replay.scans), mapper)
            graph = mapper.snapshot().result()
        if graph is None:
            (draft / "estimates").unlink()
            reason = log.last_reason or "no scan in this stretch of the bag"
            print(f"no pose was found, so no map was written: {reason}", file=sys.stderr)
            return 1
        replayed = time.perf_counter()
        site = build_map(graph, read_old_map(old_path, prior.surface.size) if prior else None)
        write_map(draft, site.points, site.plan)
        results = Results(draft)
        results.record(log.corrected(site.corrections, graph.piece))
        summary = results.summarize(
            settings,
            localizer.searches,
            localizer.search_seconds,
            setup_s,
            replay_s=round(replayed - began, 3),
            build_s=round(time.perf_counter() - replayed, 3),
            keyframes=len(graph.keyframes),
            **_facts(site, old_path),
            bag=str(bag.path),
            sensors=settings.cloud_topics + settings.scan_topics,
            base_frame=settings.base_frame_id,
            faults=replay.faults,
            notes=[*bag.notes, *log.notes],
        )
        write_map_report(draft / "report.html", f"Map from {args.bag}", summary, site, results)
        whole = not log.notes and summary["trusted"] >= max(_WHOLE * summary["scans"], 2)
        folder = Path(args.out).expanduser()
        written = folder if whole else outputs.set_aside("partial")
    if written != folder:
        print(f"this map covers only part of the drive, so the one in {folder} is kept", file=sys.stderr)
    for note in log.notes:
        print(f"warning: {note}", file=sys.stderr)
    work = (
        f"{len(site.added):,} added, {len(site.removed):,} removed" if old_path else f"{len(site.loops)} loops closed"
    )
    print(
        f"{len(site.points):,} points from {summary['trusted']} of {summary['scans']} scans, {work}; "
        f"see {written / 'report.html'}"
    )
    return int(written != folder)


def _facts(site: SiteMap, old_path: str) -> dict[str, Any]:
    facts = {"map_points": len(site.points), "cleared_points": site.cleared}
    if old_path:
        return facts | {"updated_from": old_path, "added_points": len(site.added), "removed_points": len(site.removed)}
    return facts | {"loops": len(site.loops), "largest_drift_m": round(site.drift, 4), "levelled": site.levelled}
