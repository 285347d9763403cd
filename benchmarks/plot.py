"""Error against time per scan."""

from __future__ import annotations

import itertools
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullFormatter

from benchmarks.tables import Table
from benchmarks.tracking import OURS, PRIOR


def error_against_time(tables: list[Table], path: Path) -> None:
    """A panel for each tracking table, and a line through each method's voxel sizes."""
    figure = Figure((1.8 + 3.6 * len(tables), 3.6), layout="constrained")
    panels = figure.subplots(1, len(tables), sharex=True, sharey=True, squeeze=False)[0]
    for panel, table in zip(panels, tables, strict=True):
        measured = [row for row in table.rows if row["coverage %"]]
        for (method, kind), group in itertools.groupby(measured, lambda row: (row["method"], row["map"])):
            voxels, ms, cm = zip(*[(row["voxel m"], row["median ms"], row["RMSE cm"]) for row in group], strict=True)
            style = {"marker": "*", "markersize": 13, "color": "black"} if method == OURS else {"marker": "o"}
            if kind != PRIOR:
                style["markerfacecolor"] = "white"
            panel.loglog(ms, cm, label=f"{method}{', no map' * (kind != PRIOR)}", linewidth=0.8, **style)
            for voxel, *place in zip(voxels, ms, cm, strict=True):
                panel.annotate(voxel or "", place, (4, 3), textcoords="offset points", fontsize=7)
        panel.set_title(table.caption.rstrip("."), fontsize=10, parse_math=False)
        panel.set_xlabel("median time per scan, ms")
        panel.grid(alpha=0.3)
        panel.margins(0.1)
    for axis in (panels[0].xaxis, panels[0].yaxis):
        axis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
    panels[0].set_ylabel("position RMSE, cm")
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, frameon=False)
    figure.savefig(path, dpi=90)
