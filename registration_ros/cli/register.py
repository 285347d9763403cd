"""The `register` command."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from registration_ros.cli.bag_options import add_overwrite_option
from registration_ros.errors import InputError
from registration_ros.registration.options import KERNEL_NAMES, METHODS, Options

if TYPE_CHECKING:
    import numpy as np

    from registration_ros.registration.result import Registration

_PICTURES = (".png", ".svg", ".pdf")
_OUTPUTS = {"out": (".pcd", ".ply", ".xyz"), "plot": _PICTURES, "basin": _PICTURES, "voxel_sweep": _PICTURES}


def register(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="the cloud to move: PCD, PLY, LAS, LAZ, E57 or text")
    add("target", type=Path, metavar="TARGET", help="the cloud that stays, or a Nav2 map YAML")
    add("--method", type=str.lower, choices=METHODS, default="auto", metavar="M", help=f"{', '.join(METHODS)}")
    add("--voxel", type=float, metavar="V", help="voxel size, in the clouds' unit (default: from the clouds)")
    add("--init", type=Path, metavar="FILE", help="a first guess: a 4 x 4 matrix, or the output of --json")
    add("--z-up", action="store_true", help="SOURCE is one scan and TARGET a whole map, both in metres with z up")
    add("--json", action="store_true", help="print the result as JSON")
    add = parser.add_argument_group("tuning").add_argument
    add("--cutoff", type=float, metavar="D", help="greatest distance between paired points (default: 2.5 voxels)")
    add("--iterations", type=int, metavar="N", help="local methods and cpd: most iterations at each level")
    add("--levels", type=int, metavar="N", help="local methods: coarse-to-fine levels (default: 4; 1 with --cutoff)")
    add("--kernel", type=str.lower, choices=KERNEL_NAMES, metavar="K", help=f"local methods: {', '.join(KERNEL_NAMES)}")
    add("--trim", type=float, metavar="SHARE", help="local methods, goicp and cpd: share of pairs to leave out")
    add("--time-limit", type=float, metavar="S", help="goicp: seconds to search (default: 30)")
    add("--by-matches", dest="dense", action="store_const", const=False, help="ransac: rank by matches, not overlap")
    add("--no-refine", dest="refine", action="store_const", const=False, help="global methods: skip the final fit")
    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="CLOUD", help="write the aligned source's x, y, z, if the alignment is accepted")
    add("--plot", type=Path, metavar="IMAGE", help="draw the clouds before and after")
    add("--truth", type=Path, metavar="FILE", help="score against this transform")
    add("--basin", type=Path, metavar="IMAGE", help="plot success against initial error")
    add("--voxel-sweep", type=Path, metavar="IMAGE", help="plot error against time over voxel sizes")
    add_overwrite_option(parser)
    return _run


def _run(args: argparse.Namespace) -> int:
    options = Options(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Options)})
    wanted = {name: path for name in _OUTPUTS if (path := getattr(args, name))}
    for name, path in wanted.items():
        if path.suffix.lower() not in _OUTPUTS[name]:
            flag, endings = name.replace("_", "-"), " or ".join(_OUTPUTS[name])
            raise InputError(f"cannot write {path}; end the name after --{flag} with {endings}")

    from registration_ros.io.map_sources import map_inputs
    from registration_ros.io.outputs import Outputs

    with Outputs("register", [*map_inputs(args.target), args.source, args.init, args.truth], args.overwrite) as outputs:
        report = _work(args, options, {name: outputs.file(path) for name, path in wanted.items()})
    print(json.dumps(report) if args.json else _describe(report, args.out))
    return 0 if report["accepted"] else 1


def _work(args: argparse.Namespace, options: Options, drafts: dict[str, Path]) -> dict[str, Any]:
    from registration_ros.geometry import se3
    from registration_ros.io.cloud_files import read_cloud, write_cloud
    from registration_ros.io.occupancy import is_grid
    from registration_ros.io.transform_files import read_transform
    from registration_ros.registration import metrics
    from registration_ros.registration.checks import checked_cloud
    from registration_ros.registration.pairwise import register_points
    from registration_ros.registration.warm_up import warm_up

    init, truth = (path and read_transform(path) for path in (args.init, args.truth))
    source = checked_cloud(read_cloud(args.source), f"source {args.source}")
    if args.z_up or is_grid(args.target):
        result, target = _on_map(args, options, source, init)
    else:
        target = checked_cloud(read_cloud(args.target), f"target {args.target}")
        warm_up(options.method)
        result = register_points(source, target, options, init)
    report = {**dataclasses.asdict(result), "transform": result.transform.tolist(), "explanation": result.explanation}
    if truth is not None:
        report["rre"] = metrics.rotation_error(result.transform, truth)
        report["rte"] = metrics.translation_error(result.transform, truth)
        report["point_error"] = metrics.point_error(source, result.transform, truth)
    if args.out and result.accepted:
        write_cloud(drafts["out"], se3.transform(result.transform, source))
    if args.plot:
        from registration_ros.cli.register_plots import plot_alignment

        plot_alignment(drafts["plot"], source, target, result)
    if args.basin or args.voxel_sweep:
        if truth is None:
            reference = register_points(source, target, Options(), init)
            if not reference.accepted:
                raise InputError(
                    f"the studies need the true pose, and auto finds none ({reference.reason}); give --truth"
                )
            truth = reference.transform
        report |= _studies(drafts, source, target, truth, options, init)
    return report


def _on_map(
    args: argparse.Namespace, options: Options, source: np.ndarray, init: np.ndarray | None
) -> tuple[Registration, np.ndarray]:
    """The result, and some of the map's points."""
    from registration_ros import api
    from registration_ros.config.settings import Settings
    from registration_ros.io.maps import load_map

    if options != Options() or args.basin or args.voxel_sweep:
        raise InputError("--z-up, which a grid implies, takes no method, voxel, tuning or study; drop them")
    prior = load_map(args.target, Settings())
    return api.register(source, prior, init=init, z_up=True), prior.sample(100_000)


def _studies(
    drafts: dict[str, Path],
    source: np.ndarray,
    target: np.ndarray,
    truth: np.ndarray,
    options: Options,
    init: np.ndarray | None,
) -> dict[str, Any]:
    from registration_ros.cli.register_plots import plot_basin, plot_voxel_sweep
    from registration_ros.registration.studies import basin, voxel_sweep

    tables: dict[str, Any] = {}
    if "basin" in drafts:
        successes = basin(source, target, truth, options)
        plot_basin(drafts["basin"], successes, options.method)
        tables["basin"] = [point._asdict() for point in successes]
    if "voxel_sweep" in drafts:
        sizes = voxel_sweep(source, target, truth, options, init)
        plot_voxel_sweep(drafts["voxel_sweep"], sizes, options.method)
        tables["voxel_sweep"] = [point._asdict() for point in sizes]
    return tables


def _describe(report: dict[str, Any], out: Path | None) -> str:
    """Everything but the matrix is a comment, so that the text can be given back to --init."""
    verdict = "accepted" if report["accepted"] else f"NOT accepted, {report['reason']}"
    notes = [
        f"{verdict}: {report['explanation']}",
        "fitness {fitness:.3f} and rmse {rmse:.3g} within {cutoff:.3g}; overlap {overlap:.2f}".format(**report),
        "method {method}, voxel {voxel:.3g}, {seconds:.3f} s".format(**report),
    ]
    if report["errors"]:
        notes.append(
            f"residual {report['errors'][0]:.3g} to {report['errors'][-1]:.3g} in {len(report['errors'])} iterations"
        )
    if report["gap"] is not None:
        notes.append(f"no pose has an RMS error more than {report['gap']:.3g} below the search's best")
    if "rre" in report:
        errors = "RTE {rte:.3g}, RMS over the points {point_error:.3g}".format(**report)
        notes.append(f"against the truth: RRE {math.degrees(report['rre']):.3f} degrees, {errors}")
    if out:
        notes.append(f"wrote {out}" if report["accepted"] else f"{out} was not written")
    # Twelve decimals keep a millimetre at UTM coordinates.
    rows = [" ".join(f"{value:18.12f}" for value in row) for row in report["transform"]]
    return "\n".join([*(f"# {note}" for note in notes), "# target from source:", *rows])
