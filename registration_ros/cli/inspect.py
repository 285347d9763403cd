"""The `inspect` command."""

from __future__ import annotations

import argparse
from collections.abc import Callable


def inspect(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    parser.add_argument("path", metavar="PATH", help="a bag, a cloud file or a Nav2 map YAML")
    parser.add_argument("--config", metavar="FILE", help="judge a bag under this parameter YAML")
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.config.settings import Settings
    from registration_ros.io.parameters import read_settings
    from registration_ros.replay.inspection import inspect_path

    for line in inspect_path(args.path, read_settings(args.config) if args.config else Settings()):
        print(line)
    return 0
