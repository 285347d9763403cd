"""The `registration-ros` command."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from registration_ros.errors import InputError

# Each function adds its arguments to a parser, and returns what runs the command and gives the exit status.
COMMANDS = {
    "localize": ("localize:localize", "replay a bag offline, and write its trajectory and a report"),
    "map": ("map:map_command", "build a map from a drive, or bring an old one up to date"),
    "register": ("register:register", "align two point clouds, and say whether to trust the result"),
    "inspect": ("inspect:inspect", "say what a bag or a cloud holds, and what would stop it from working"),
    "demo": ("ros_commands:demo", "drive a simulated forklift past the real node, and score it against the truth"),
    "node": ("ros_commands:node", "run the ROS 2 node; give its parameters after --ros-args"),
    "play": ("ros_commands:play", "publish a bag with /clock, where `ros2 bag play` is not installed"),
    "compile": ("compile:compile_command", "compile every kernel now, so that no later start has to"),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1,2,0,0,0,0 is a value, not an option

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _run(arguments: list[str]) -> int:
    parser = _Parser(
        prog="registration-ros",
        description="LiDAR and depth localization for ROS 2.",
        epilog="Exit status 0: done; 1: ran, but found no pose or alignment; 2: bad input.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=line, description=line) for name, (_, line) in COMMANDS.items()}
    if not arguments or arguments[0] not in COMMANDS:
        parser.parse_args(arguments)
        parser.print_help()
        return 2
    chosen, (module, function) = parsers[arguments[0]], COMMANDS[arguments[0]][0].split(":")
    run = getattr(importlib.import_module(f"registration_ros.cli.{module}"), function)(chosen)
    if chosen.get_default("extra") is None:
        return int(run(chosen.parse_args(arguments[1:])))
    args, extra = chosen.parse_known_args(arguments[1:])
    args.extra = extra
    return int(run(args))


def main(arguments: Sequence[str] | None = None) -> int:
    logger, handler = logging.getLogger("registration_ros"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except InputError as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except SystemError as error:  # how an interrupt comes out of a kernel
        if not isinstance(error.__cause__, KeyboardInterrupt):
            raise
        return 130
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        logger.removeHandler(handler)


def localizer() -> int:
    """What `ros2 run registration_ros localizer` starts."""
    return main(["node", *sys.argv[1:]])
