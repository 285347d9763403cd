"""The `map` command."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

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
    from registration_ros.mapping.updating import OldMap
    from registration_ros.replay.driver import Replay


def map_command(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    add_bag_options(parser)
    parser.add_argument("more", metavar="BAG", nargs="*", default=[], help="more drives of the site, in any order")
    parser.add_argument(
        "--update", metavar="OLD_MAP", help="keep this map's frame; replace what changed, add what is new"
    )
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.io.bag import Bag
    from registration_ros.io.decode import warm_up_decoder
    from registration_ros.io.map_files import MAP_FILES, PIECE_FILES, read_old_map
    from registration_ros.io.map_sources import map_inputs
    from registration_ros.io.outputs import Outputs
    from registration_ros.localization.warm_up import warm_up
    from registration_ros.mapping.warm_up import warm_up_mapping
    from registration_ros.replay.map_plots import verdict_of
    from registration_ros.replay.map_run import NoMap, map_drives

    # The node's parameter file may name the very map that is about to be made, so only --update counts.
    old_path = os.path.abspath(os.path.expanduser(args.update)) if args.update else ""
    settings, paths, folder = (
        settings_from(args, map_path=old_path),
        [args.bag, *args.more],
        Path(args.out).expanduser(),
    )
    inputs = [*paths, args.config, *map_inputs(old_path)]
    with contextlib.ExitStack() as stack:
        bags = [stack.enter_context(Bag(path)) for path in paths]
        outputs = stack.enter_context(Outputs("map", inputs, args.overwrite, repeatable=False))
        draft = outputs.folder(folder, MAP_FILES + PIECE_FILES + RUN_FILES)
        replays = [replay_from(args, bag, settings) for bag in bags]
        old = read_old_map(old_path, replays[0].settings) if old_path else None
        _check_kinds(replays, old, args.update)
        warm_up_decoder()
        warm_up(searching=True)
        warm_up_mapping()
        sys.setswitchinterval(1e-4)  # each kernel call hands the GIL to the worker that closes loops
        try:
            summary = map_drives(replays, old, draft, with_progress, process_age())
        except NoMap as error:
            print(f"no map was written, since {error}", file=sys.stderr)
            return 1
        written = folder if summary["fit"] else outputs.set_aside("unfit")
    verdict = verdict_of(summary)
    figures = ", ".join(" ".join(figure) for figure in verdict.figures)
    print(verdict.headline, *verdict.reasons, f"{figures}; see {written / 'report.html'}", sep="\n")
    if written != folder:
        print(f"the map in {folder} is kept, and this one is in {written}", file=sys.stderr)
    return int(not summary["fit"])


def _check_kinds(replays: Sequence[Replay], old: OldMap | None, old_name: str) -> None:
    """A flattened ray passes over what it should have hit, and a flat one would flatten the map."""
    flat = old.prior.flat if old else not replays[0].settings.cloud_topics
    kind, topic = ("2D", "LaserScan") if flat else ("3D", "PointCloud2")
    for replay in replays:
        if flat == bool(replay.settings.cloud_topics):
            if old is None:
                raise InputError(
                    f"{replays[0].bag.path} makes a {kind} map, to which {replay.bag.path} can add only by a {topic} "
                    "topic; choose one kind of sensor with --topic"
                )
            raise InputError(
                f"{old_name} is a {kind} map, which only a {topic} topic can update; "
                "choose one with --topic, or give the map that this sensor made"
            )
