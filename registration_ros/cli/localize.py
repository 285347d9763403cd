"""The `localize` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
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

if TYPE_CHECKING:
    from registration_ros.replay.acceptance import Outcome
    from registration_ros.replay.driver import Replay
    from registration_ros.replay.incident import Incident

_USED = "settings_used.yaml"


def localize(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    add_bag_options(parser)
    parser.add_argument(
        "--map", metavar="FILE", help="a cloud, a Nav2 map YAML or a map's folder (default: a rolling local map)"
    )
    parser.add_argument("--truth", metavar="FILE", help="score the run against this TUM trajectory of the base")
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.io.bag import Bag
    from registration_ros.io.map_sources import map_inputs
    from registration_ros.io.outputs import Outputs
    from registration_ros.io.parameters import read_settings
    from registration_ros.replay.incident import Incident

    incident, map_path = Incident.at(args.bag), args.map and os.path.abspath(os.path.expanduser(args.map))
    settings = settings_from(args, map_path, incident.settings if incident else None)
    folder, inputs = Path(args.out).expanduser(), [args.bag, args.config, args.truth, *map_inputs(settings.map_path)]
    with Bag(args.bag) as bag, Outputs("localize", inputs, args.overwrite) as outputs:
        replay = replay_from(args, bag, settings)
        # A run that is repeated from its own settings_used.yaml leaves that file as it is.
        repeated = args.config and os.path.realpath(os.path.expanduser(args.config)) == os.path.realpath(folder / _USED)
        spared = repeated and read_settings(args.config, args.node) == replay.settings
        draft = outputs.folder(folder, [name for name in RUN_FILES if not (spared and name == _USED)])
        outcome = _localize(args, replay, incident, draft)
        if spared:
            (draft / _USED).unlink()
    print(f"{outcome.line}; see {folder / 'report.html'}")
    for line in incident.verdict() if incident else ():
        print(line)
    if outcome.status:
        print(outcome.problem, file=sys.stderr)
    return outcome.status


def _localize(args: argparse.Namespace, replay: Replay, incident: Incident | None, draft: Path) -> Outcome:
    from registration_ros.io.decode import warm_up_decoder
    from registration_ros.io.maps import load_map
    from registration_ros.localization.localizer import Localizer
    from registration_ros.localization.warm_up import warm_up
    from registration_ros.replay.acceptance import report_run
    from registration_ros.replay.map_unit import unit_remark

    settings = replay.settings
    if incident:
        prior = incident.load_map(settings)
    else:
        prior = load_map(settings.map_path, settings) if settings.map_path else None
    warm_up_decoder()
    warm_up(searching=prior is not None)
    localizer = Localizer(settings, prior)
    estimates = with_progress(replay.run(localizer), replay.scans)
    estimates = incident.follow(estimates, localizer) if incident else estimates
    outcome = report_run(draft, estimates, replay, localizer, prior, process_age(), args.truth)
    if outcome.status == 1 and prior and localizer.searches and (remark := unit_remark(replay, prior)):
        return outcome._replace(problem=f"no pose was found: {remark}")
    return outcome
