"""The `edit` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from registration_ros.cli.bag_options import add_overwrite_option
from registration_ros.errors import InputError

_SCALES = (1e-4, 1e4)


def edit(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    parser.epilog = 'The steps run in this order. A POLYGON is "x y x y ..." in the new frame; two corners mean a box.'
    add = parser.add_argument
    add("map", metavar="MAP", help="a cloud file, a Nav2 map YAML, a map's folder, or a folder of tiles")
    add("--out", metavar="DIR", required=True, help="folder for the edited map")
    add_overwrite_option(parser)
    add("--scale", metavar="S", type=float, default=1.0, help="multiply every length, as by 0.001 for millimetres")
    add("--level", action="store_true", help="lay the floor at z = 0")
    add("--align", metavar="FILE", help="a table of surveyed points: map_x, map_y, x, y, and maybe map_z and z")
    add("--onto", metavar="CLOUD", help="move it into this other map's frame; --align is then a first guess")
    add("--crop", metavar="POLYGON", action="append", default=[], help="keep only what is inside; repeatable")
    add("--erase", metavar="POLYGON", action="append", default=[], help="remove what is inside; repeatable")
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.config.settings import Settings
    from registration_ros.io.editable_map import read_editable_map
    from registration_ros.io.map_files import MAP_FILES, write_map
    from registration_ros.io.map_sources import map_inputs
    from registration_ros.io.maps import load_map
    from registration_ros.io.outputs import Outputs
    from registration_ros.io.survey_points import read_survey_points
    from registration_ros.mapping.editing.edit import Edit, apply
    from registration_ros.mapping.editing.findings import judge
    from registration_ros.mapping.editing.placing import NotPlaced
    from registration_ros.mapping.editing.polygons import parse_polygon
    from registration_ros.replay.edit_report import EDIT_FILES, lines_of, write_edit_report

    if not _SCALES[0] <= args.scale <= _SCALES[1]:
        raise InputError(f"--scale is {args.scale:g}; give a factor from {_SCALES[0]:g} to {_SCALES[1]:g}")
    crop, erase = ([parse_polygon(text) for text in texts] for texts in (args.crop, args.erase))
    survey, folder = read_survey_points(args.align) if args.align else None, Path(args.out).expanduser()
    inputs = [args.align, *map_inputs(args.map), *map_inputs(args.onto)]
    with Outputs("edit", inputs, args.overwrite, repeatable=False) as outputs:
        draft = outputs.folder(folder, MAP_FILES + EDIT_FILES)
        onto = load_map(args.onto, Settings()) if args.onto else None
        wanted = Edit(args.scale, args.level, survey, onto, crop, erase)
        try:
            edited = apply(wanted, *read_editable_map(args.map))
        except NotPlaced as error:
            remedy = "check that both show the same site in metres, or give two rough points with --align"
            print(f"{args.map} was not placed on {args.onto}, since {error}; {remedy}", file=sys.stderr)
            return 1
        findings = judge(wanted, edited)
        write_map(draft, edited.points, edited.plan)
        sources = {"edited_from": args.map, "aligned_to": args.align, "placed_on": args.onto}
        summary = write_edit_report(draft, sources, wanted, edited, findings)
        written = outputs.set_aside("unfit") if findings.faults else folder
    print(*lines_of(summary), f"see {written / 'report.html'}", sep="\n")
    if written != folder:
        print(f"the map in {folder} is kept, and this one is in {written}", file=sys.stderr)
    return int(bool(findings.faults))
