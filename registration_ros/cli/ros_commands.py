"""The commands that need ROS: `node`, `play` and `demo`."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

from registration_ros.cli.bag_options import add_overwrite_option
from registration_ros.errors import InputError

Run = Callable[[argparse.Namespace], int]


def _need_ros() -> None:
    for package in ("rclpy", "tf2_msgs"):
        if importlib.util.find_spec(package) is None:
            raise InputError(f"this command needs ROS 2's {package}; source a distribution, or use the .venv of `make`")


def _number(least: float, most: float) -> Callable[[str], float]:
    def convert(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= float(text) <= most:
                return float(text)
        raise argparse.ArgumentTypeError(f"{text} will not do; give a number from {least:g} to {most:g}")

    return convert


_rate = _number(0.01, 1000)


def node(parser: argparse.ArgumentParser) -> Run:
    parser.usage = "%(prog)s [--ros-args [-p name:=value] [--params-file FILE] [-r from:=to]]"
    parser.set_defaults(extra=[])

    def run(args: argparse.Namespace) -> int:
        _need_ros()
        from registration_ros.ros.node import run as run_node

        run_node(args.extra)
        return 0

    return run


def play(parser: argparse.ArgumentParser) -> Run:
    parser.add_argument("bag", type=Path, metavar="BAG")
    parser.add_argument("--rate", type=_rate, default=1.0, metavar="R", help="times the recorded speed")
    parser.add_argument("--loop", action="store_true", help="start again at the end")
    parser.add_argument("--delay", type=_number(0, 3600), default=0.0, metavar="S", help="wait this long first")
    parser.add_argument("--wait-for", default="", metavar="NODE", help="start once this localizer is ready")
    parser.add_argument(
        "--topic", action="append", default=[], metavar="NAME[:=NEW]", help="play this topic, repeatable (default: all)"
    )
    parser.add_argument("--without-frame", default="", metavar="FRAME", help="leave out what TF hangs from this frame")
    parser.add_argument("--clock-from", default="", metavar="TOPIC", help="/clock follows this topic's stamps")
    parser.add_argument("--ros-args", nargs=argparse.REMAINDER, default=[], help="the rest is for ROS")

    def run(args: argparse.Namespace) -> int:
        _need_ros()
        from registration_ros.ros.bag_player import Playback, play_bag

        topics = {name: new or name for name, _, new in (text.partition(":=") for text in args.topic)}
        playback = Playback(
            args.rate, args.loop, args.delay, topics, args.without_frame, args.clock_from, args.wait_for
        )
        play_bag(args.bag, playback, ["--ros-args", *args.ros_args])
        return 0

    return run


def demo(parser: argparse.ArgumentParser) -> Run:
    parser.add_argument("--picture", type=Path, metavar="FILE", help="draw the drive and its error, as PNG")
    parser.add_argument("--rate", type=_rate, default=1.0, metavar="R", help="times real time")
    add_overwrite_option(parser)

    def run(args: argparse.Namespace) -> int:
        _need_ros()
        from registration_ros.demo.drive import KIDNAP_SECONDS, run_demo
        from registration_ros.io.outputs import Outputs

        with Outputs("demo", [], args.overwrite) as outputs:
            picture = outputs.file(args.picture) if args.picture else None
            outcome = run_demo(args.rate, lambda line: print(line, flush=True))
            if picture:
                from registration_ros.demo.picture import draw

                draw(outcome, picture)
        result = outcome.score
        print(f"\n{len(outcome.trajectory)} trusted poses from {outcome.drive.scans} scans, {result.wrong} wrong")
        print(f"error against truth: {100 * result.rmse:.1f} cm RMS, {100 * result.worst:.1f} cm at worst")
        if outcome.found_again is not None:
            print(f"found again {outcome.found_again - KIDNAP_SECONDS:.1f} s after the kidnapping")
        if args.picture:
            print(f"wrote {args.picture}")
        if result.wrong or outcome.found_again is None:
            print(f"the demo did not succeed; the node's log follows\n{outcome.log}", file=sys.stderr)
            return 1
        return 0

    return run
