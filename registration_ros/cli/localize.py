"""The `localize` command."""

from __future__ import annotations

import argparse
import gc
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

if TYPE_CHECKING:
    from registration_ros.replay.driver import Replay

_USED = "settings_used.yaml"


def localize(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    add_bag_options(parser)
    parser.add_argument("--map", metavar="FILE", help="a cloud file or a Nav2 map YAML (default: a rolling local map)")
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.io.bag import Bag
    from registration_ros.io.map_sources import map_inputs
    from registration_ros.io.outputs import Outputs
    from registration_ros.io.parameters import read_settings

    settings = settings_from(args, map_path=args.map and os.path.abspath(os.path.expanduser(args.map)))
    folder, inputs = Path(args.out).expanduser(), [args.bag, args.config, *map_inputs(settings.map_path)]
    with Bag(args.bag) as bag, Outputs("localize", inputs, args.overwrite) as outputs:
        replay = replay_from(args, bag, settings)
        # A run that is repeated from its own settings_used.yaml leaves that file as it is.
        repeated = args.config and os.path.realpath(os.path.expanduser(args.config)) == os.path.realpath(folder / _USED)
        spared = repeated and read_settings(args.config, args.node) == replay.settings
        draft = outputs.folder(folder, [name for name in RUN_FILES if not (spared and name == _USED)])
        summary, last_reason = _localize(args, replay, draft)
        if spared:
            (draft / _USED).unlink()
    pace = f", {summary['median_ms']:.2f} ms a scan" if summary["trusted"] else ""
    print(f"{summary['trusted']} of {summary['scans']} poses trusted{pace}; see {folder / 'report.html'}")
    if not summary["trusted"]:
        print(f"no pose was found: {last_reason or 'no scan in this stretch of the bag'}", file=sys.stderr)
    return 0 if summary["trusted"] else 1


def _localize(args: argparse.Namespace, replay: Replay, draft: Path) -> tuple[dict[str, Any], str]:
    """Writes every result into `draft`. Returns the summary, and the last reason that a scan gave."""
    from registration_ros.io.decode import warm_up_decoder
    from registration_ros.io.maps import load_map
    from registration_ros.localization.localizer import Localizer
    from registration_ros.localization.warm_up import warm_up
    from registration_ros.replay.results import Results

    settings, results = replay.settings, Results(draft)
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
        bag=str(replay.bag.path),
        map=settings.map_path,
        sensors=settings.cloud_topics + settings.scan_topics,
        base_frame=settings.base_frame_id,
        faults=replay.faults,
        notes=replay.bag.notes,
    )
    map_points = prior.sample(1_000_000) if prior else None
    del prior, localizer
    gc.collect()  # a large map and the plots need not be in memory together

    from registration_ros.replay.plots import map_figure, scans_figure
    from registration_ros.replay.report import write_report

    figures = [("Where", map_figure(results, map_points, replay.upright)), ("Scan by scan", scans_figure(results))]
    write_report(draft / "report.html", f"Localization of {args.bag}", summary, figures)
    return summary, results.last_reason
