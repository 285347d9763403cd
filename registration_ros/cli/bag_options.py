"""What the commands that replay a bag have in common."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from registration_ros.config.settings import Settings
    from registration_ros.io.bag import Bag
    from registration_ros.replay.driver import Replay

Item = TypeVar("Item")
_IMPORTED = time.monotonic()
RUN_FILES = ("trajectory.tum", "scans.csv", "summary.json", "settings_used.yaml", "report.html")


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that are in the way, but never an input"
    )


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="the node's parameter YAML")
    parser.add_argument("--node", metavar="NAME", help="whose settings to take from it, such as /truck2/localizer")


def add_bag_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", metavar="BAG", help="a rosbag2 folder, or a .mcap, .db3 or ROS 1 .bag file")
    parser.add_argument("--out", metavar="DIR", required=True, help="folder for the results")
    add_overwrite_option(parser)
    add_config_options(parser)
    parser.add_argument("--topic", action="append", help="cloud or scan topic, repeatable (default: found by type)")
    parser.add_argument("--start", metavar="S", type=float, default=0.0, help="skip this many seconds of the bag")
    parser.add_argument("--duration", metavar="S", type=float, help="replay only this many seconds")
    parser.add_argument(
        "--initial-pose",
        metavar='"x y z roll pitch yaw"',
        type=lambda text: text.strip("[]() "),
        help="where the base starts, in metres and radians (default: search the given map, or the origin of a new one)",
    )


def settings_from(args: argparse.Namespace, map_path: str | None, default: Settings | None = None) -> Settings:
    """Those of --config, with --initial-pose and the map's path where they are given."""
    from registration_ros.config.settings import Settings
    from registration_ros.io.parameters import read_settings

    settings = read_settings(args.config, args.node) if args.config else default or Settings()
    overrides = {"map_path": map_path, "initial_pose": args.initial_pose}
    return settings.updated({name: value for name, value in overrides.items() if value is not None})


def replay_from(args: argparse.Namespace, bag: Bag, settings: Settings) -> Replay:
    from registration_ros.replay.driver import Replay
    from registration_ros.replay.survey import SCAN

    if args.topic:
        flat = [f"/{name.lstrip('/')}" for name, topic in bag.topics.items() if topic.type == SCAN]
        scans = [name for name in args.topic if any(full.endswith(f"/{name.lstrip('/')}") for full in flat)]
        clouds = [name for name in args.topic if name not in scans]
        settings = settings.updated({"scan_topics": scans, "cloud_topics": clouds})
    return Replay(bag, settings, args.start, args.duration)


def with_progress(items: Iterable[Item], total: int, unit: str = " scans") -> Iterable[Item]:
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, total=total, unit=unit, leave=False)


def process_age() -> float:
    """Seconds since the process began, with the interpreter's own start."""
    try:
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    except OSError:
        return time.monotonic() - _IMPORTED
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
