"""The `calibrate` command."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path

from registration_ros.cli.bag_options import add_bag_options, replay_from, settings_from, with_progress
from registration_ros.errors import InputError


def calibrate(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    add_bag_options(parser)
    parser.add_argument("--map", metavar="FILE", help="follow the drive in this map (default: none is needed)")
    parser.add_argument(
        "--base-height",
        metavar="M",
        type=float,
        help="of the base frame over the floor (default: from base_footprint in TF, or else 0)",
    )
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.io.atomic import write_text
    from registration_ros.io.bag import Bag
    from registration_ros.io.map_sources import map_inputs
    from registration_ros.io.maps import load_map
    from registration_ros.io.outputs import Outputs
    from registration_ros.replay.commissioning import calibration, calibration_report

    if not math.isfinite(args.base_height or 0):
        raise InputError(f"--base-height is {args.base_height}; give a number of metres")
    folder, settings = Path(args.out).expanduser(), settings_from(args, args.map or "")
    inputs = [args.bag, args.config, *map_inputs(args.map)]
    with Bag(args.bag) as bag, Outputs("calibrate", inputs, args.overwrite) as outputs:
        draft, replay = outputs.folder(folder, ["calibration.json", "report.html"]), replay_from(args, bag, settings)
        prior = load_map(args.map, replay.settings) if args.map else None
        found = calibration.calibrate(replay, prior, args.base_height, with_progress)
        write_text(draft / "calibration.json", json.dumps(found.to_json(), indent=1) + "\n")
        facts = {"bag": args.bag, "map": args.map, "notes": bag.notes}
        calibration_report.write_report(draft / "report.html", found, facts)
    verdict = calibration_report.verdict(found)
    print(*calibration_report.lines(found), f"{verdict.headline}; see {folder / 'report.html'}", sep="\n")
    return int(verdict.level == "bad")
