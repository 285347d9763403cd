"""The `registration-ros` command."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import itertools
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

from registration_ros.errors import InputError, line_for

_PACKAGE = "registration_ros"

# Each function adds its arguments to a parser, and returns what runs the command and gives the exit status.
COMMANDS = {
    "localize": ("localize:localize", "replay a bag offline, and write its trajectory and a report"),
    "map": ("map:map_command", "build a map from a drive, or bring an old one up to date"),
    "edit": ("edit:edit", "align, level, scale, crop or erase a map, and say whether it is fit for use"),
    "register": ("register:register", "align two point clouds, and say whether to trust the result"),
    "inspect": ("inspect:inspect", "say what a bag or a cloud holds, and what would stop it from working"),
    "calibrate": ("calibrate:calibrate", "find each sensor's mount and time offset from an ordinary drive"),
    "demo": ("ros_commands:demo", "drive a simulated forklift past the real node, and score it against the truth"),
    "node": ("ros_commands:node", "run the ROS 2 node; give its parameters after --ros-args"),
    "play": ("ros_commands:play", "publish a bag with /clock, where `ros2 bag play` is not installed"),
    "compile": ("compile:compile_command", "compile every kernel now, so that no later start has to"),
}
_INPUTS = {"--map", "--config", "--update", "--truth", "--init", "--align", "--onto"}  # of which a second would be lost


class _Terminated(KeyboardInterrupt):
    """SIGTERM, so that drafts and scratch files are removed as after Ctrl-C."""


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if _INPUTS & set(self.option_strings) and getattr(namespace, self.dest) is not self.default:
            parser.error(f"{option_string} is given twice; give it once")
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1,2,0,0,0,0 is a value, not an option
        self.register("action", None, _Store)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _refuse_empty(arguments: list[str]) -> None:
    """An empty path would mean the working directory, or no file at all."""
    for before, word in itertools.pairwise(arguments):
        if not word.strip() or re.fullmatch(r"--[\w-]+=\s*", word):
            what = word.strip() or f"the argument after {before}"
            raise InputError(f"{what} is empty; if it comes from a variable, set that")


def _run(arguments: list[str]) -> int:
    parser = _Parser(
        prog="registration-ros",
        description="LiDAR and depth localization for ROS 2.",
        epilog="Exit status 0: done; 1: ran, but the result is not fit for use; 2: bad input, or out of memory.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=line, description=line) for name, (_, line) in COMMANDS.items()}
    if not arguments or arguments[0] not in COMMANDS:
        if parser.parse_args(arguments).version:
            from registration_ros.io.version import version

            print(parser.prog, version())
            return 0
        parser.print_help()
        return 2
    _refuse_empty(arguments)
    chosen, (module, function) = parsers[arguments[0]], COMMANDS[arguments[0]][0].split(":")
    run = getattr(importlib.import_module(f"{_PACKAGE}.cli.{module}"), function)(chosen)
    if chosen.get_default("extra") is None:
        return int(run(chosen.parse_args(arguments[1:])))
    args, extra = chosen.parse_known_args(arguments[1:])
    args.extra = extra
    return int(run(args))


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def main(arguments: Sequence[str] | None = None) -> int:
    logger, handler = logging.getLogger(_PACKAGE), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    with contextlib.ExitStack() as undo:
        logger.addHandler(handler)
        undo.callback(logger.removeHandler, handler)
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _terminate))
        try:
            return _run(list(sys.argv[1:] if arguments is None else arguments))
        except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + signal.SIGPIPE
        except (Exception, KeyboardInterrupt) as error:
            # A kernel wraps what interrupts it in a SystemError, at times twice.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                return 128 + (signal.SIGTERM if isinstance(cause, _Terminated) else signal.SIGINT)
            if (line := line_for(cause)) is None:
                raise
            print("error:", *line.split(), file=sys.stderr)
            return 2


def localizer() -> int:
    """What `ros2 run registration_ros localizer` starts."""
    return main(["node", *sys.argv[1:]])
