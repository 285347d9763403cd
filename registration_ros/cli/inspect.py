"""The `inspect` command."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable

from registration_ros.cli.bag_options import add_config_options, replay_from, settings_from, with_progress


def inspect(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    parser.add_argument("path", metavar="PATH", help="a bag, a cloud file, a Nav2 map YAML or a map's folder")
    parser.add_argument("--map", metavar="FILE", help="also say whether the bag and this map belong together")
    parser.add_argument("--initial-pose", metavar='"x y z roll pitch yaw"', help="where the base starts in that map")
    add_config_options(parser)
    parser.add_argument("--topic", action="append", help="cloud or scan topic, repeatable (default: found by type)")
    parser.set_defaults(start=0.0, duration=None)
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.replay.inspection import inspect_path

    settings = settings_from(args, args.map or "")
    inspection = inspect_path(args.path, settings, functools.partial(replay_from, args), with_progress)
    print(*inspection.lines, sep="\n")
    return int(inspection.blocked)
