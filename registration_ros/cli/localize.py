"""The `localize` command."""

from __future__ import annotations

import argparse
import gc
import os
import sys
import time
from collections.abc import Callable

from registration_ros.cli.bag_options import add_bag_options, process_age, replay_from, settings_from, with_progress


def localize(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    add_bag_options(parser)
    parser.add_argument("--map", metavar="FILE", help="a cloud file or a Nav2 map YAML (default: a rolling local map)")
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.io.bag import Bag
    from registration_ros.io.decode import warm_up_decoder
    from registration_ros.io.maps import load_map
    from registration_ros.localization.localizer import Localizer
    from registration_ros.localization.warm_up import warm_up
    from registration_ros.replay.results import Results

    map_path = args.map and os.path.abspath(os.path.expanduser(args.map))
    settings = settings_from(args, map_path=map_path)
    with Bag(args.bag) as bag:
        replay = replay_from(args, bag, settings)
        settings, results = replay.settings, Results(args.out)
        prior = load_map(settings.map_path, settings) if settings.map_path else None
        warm_up_decoder()
        warm_up(searching=prior is not None)
        localizer = Localizer(settings, prior)
        setup_s, began = process_age(), time.perf_counter()
        results.record(with_progress(replay.run(localizer), replay.scans))
        replay_s = time.perf_counter() - began
    summary = results.summarize(
        settings,
        localizer.searches,
        localizer.search_seconds,
        setup_s,
        replay_s=round(replay_s, 3),
        bag=str(bag.path),
        map=settings.map_path,
        sensors=settings.cloud_topics + settings.scan_topics,
        base_frame=settings.base_frame_id,
        faults=replay.faults,
        notes=bag.notes,
    )
    map_points = prior.sample(1_000_000) if prior else None
    del prior, localizer
    gc.collect()  # a large map and the plots need not be in memory together

    from registration_ros.replay.plots import map_figure, scans_figure
    from registration_ros.replay.report import write_report

    figures = [("Where", map_figure(results, map_points, replay.upright)), ("Scan by scan", scans_figure(results))]
    write_report(results.folder / "report.html", f"Localization of {args.bag}", summary, figures)
    pace = f", {summary['median_ms']:.2f} ms a scan" if summary["trusted"] else ""
    print(f"{summary['trusted']} of {summary['scans']} poses trusted{pace}; see {results.folder / 'report.html'}")
    if not summary["trusted"]:
        print(f"no pose was found: {results.last_reason or 'no scan in this stretch of the bag'}", file=sys.stderr)
    return 0 if summary["trusted"] else 1
