"""Measures the localizer beside its peers, and writes results.json, tables.md and benchmarks.png."""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import math
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import ours, pairs, plot, recordings, search, shift, start, tracking
from benchmarks.tables import Cell, Table, filled
from registration_ros.cache import cache_dir
from registration_ros.errors import InputError
from registration_ros.io.atomic import prepare_folder, write_text

Section = Callable[[Path], list[Table]]  # given an empty folder
_ROOT = Path(__file__).resolve().parents[1]
_PAGE = _ROOT / "docs" / "benchmarks.md"
_QUIET = 0.15  # cores
_PEERS = ("small_gicp", "kiss-icp", "threadpoolctl")
_PACKAGES = ("numpy", "numba", "rosbags", "rclpy", "open3d", "open3d-cpu", "small_gicp", "kiss-icp")


def _node(_: Path) -> list[Table]:
    from benchmarks.node_cpu import node_cpu  # the one section that needs ROS

    result = node_cpu()
    shares = {"ours": result.node, "plain receiver": result.plain, "bare receiver": result.bare}
    rows: list[dict[str, Cell]] = [
        {"node": name, "% of a core": 100 * share, "ours / this": result.node / share} for name, share in shares.items()
    ]
    return [Table("node", f"Ours published {result.poses_per_scan:.2f} poses a scan.", rows)]


SECTIONS: dict[str, Section] = {
    "tracking": tracking.tracking,
    "search": search.search,
    "start": start.start,
    "node": _node,
    "pairs": lambda _: [pairs.table(pairs.generated_pairs(), poses=10)],
    "shift": shift.shift,
}


def _installed() -> dict[str, str]:
    return {package.name: package.version for package in importlib.metadata.distributions()}


def _machine() -> Table:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = _installed()
    facts = {
        "processor": f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores",
        "memory": f"{memory:.0f} GiB",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "packages": ", ".join(f"{name} {versions[name]}" for name in _PACKAGES if name in versions),
    }
    return Table("machine", "Measured on:", [{"part": part, "version": text} for part, text in facts.items()])


def _others_seconds() -> float:
    """The processor time used so far by everything but this process and its children."""
    user, nice, system, _, _, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def _measure(section: Section, kernels: Path) -> list[Table]:
    began, others = time.perf_counter(), _others_seconds()
    # Every map is new to each section, and none stays in the user's cache.
    with tempfile.TemporaryDirectory() as scratch, start.cache_in(Path(scratch)):
        Path(scratch, "kernels").symlink_to(kernels)
        tables = section(Path(scratch))
    busy = (_others_seconds() - others) / (time.perf_counter() - began)
    if busy < _QUIET:
        return tables
    warning = f"Other programs kept {busy:.1f} cores busy, which inflates these times, and the peers' most of all."
    return [table._replace(warning=warning) for table in tables]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all but shift)"
    )
    parser.add_argument("--out", type=Path, default=_ROOT / "out" / "bench", metavar="DIR", help="(default: out/bench)")
    parser.add_argument("--update-docs", action="store_true", help="also rewrite these tables in docs/benchmarks.md")
    parser.add_argument("--recording", type=Path, metavar="FOLDER", help="compare tracking on bag/, truth.tum, map.pcd")
    parser.add_argument("--recordings", type=Path, nargs="+", metavar="FOLDER", help="score every recording in these")
    parser.add_argument("--initial-pose", default="", metavar='"x y z roll pitch yaw"', help="(default: ours searches)")
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}; choose from {', '.join(SECTIONS)}")
    if args.recording and (args.sections or args.update_docs):
        parser.error("--recording goes with neither a section nor --update-docs")
    if args.recordings and (args.sections or args.recording):
        parser.error("--recordings goes with neither a section nor --recording")
    if args.initial_pose and not args.recording:
        parser.error("--initial-pose needs --recording")
    return args


def _chosen(args: argparse.Namespace) -> dict[str, Section]:
    if args.recordings:
        return {"recordings": lambda _: [recordings.recordings(args.recordings)]}
    if args.recording:
        folder, pose = args.recording.resolve(), args.initial_pose
        return {"recording": lambda _: [tracking.compare(folder, pose, "tracking", folder.name)]}
    return {name: SECTIONS[name] for name in args.sections or [name for name in SECTIONS if name != "shift"]}


def _save(tables: list[Table], out: Path) -> None:
    def plain(row: dict[str, Cell]) -> dict[str, Cell]:
        return {name: None if isinstance(cell, float) and math.isnan(cell) else cell for name, cell in row.items()}

    results = {table.name: table._asdict() | {"rows": [plain(row) for row in table.rows]} for table in tables}
    write_text(out / "results.json", json.dumps(results, indent=1) + "\n")
    write_text(out / "tables.md", "\n".join(f"## {table.name}\n\n{table.markdown()}" for table in tables))


def _run(args: argparse.Namespace) -> None:
    sections, out, tables = _chosen(args), prepare_folder(args.out), [_machine()]
    if sections.keys() & {"tracking", "search", "recording"} and (missing := set(_PEERS) - set(_installed())):
        raise InputError(f"{', '.join(sorted(missing))} not installed; run `make bench`, which installs the peers")
    ours.command("compile")
    kernels = cache_dir().absolute() / "kernels"
    for name, section in sections.items():
        began = time.perf_counter()
        measured = _measure(section, kernels)
        print(
            f"## {name} ({time.perf_counter() - began:.0f} s)\n",
            *(t.markdown() for t in measured),
            sep="\n",
            flush=True,
        )
        tables += measured
        _save(tables, out)
        if plotted := [table for table in measured if table.name.startswith("tracking")]:
            for folder in [out, _PAGE.parent] if args.update_docs else [out]:
                plot.error_against_time(plotted, folder / "benchmarks.png")
        if args.update_docs:
            write_text(_PAGE, filled(_PAGE.read_text(encoding="utf-8"), tables))
    print(f"The results are in {out}")


if __name__ == "__main__":
    try:
        _run(_arguments())
    except InputError as error:
        print("error:", error, file=sys.stderr)
        sys.exit(2)
