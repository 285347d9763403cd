"""What `edit` tells of its work: transform.txt, summary.json, report.html and a few lines."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from registration_ros.fitting.floor import ground_under
from registration_ros.geometry import se3
from registration_ros.geometry.samples import some_of
from registration_ros.io.atomic import write_text
from registration_ros.io.version import version
from registration_ros.mapping.editing.edit import Edit, Edited
from registration_ros.mapping.editing.findings import Findings
from registration_ros.mapping.editing.survey import CLOSE, USABLE
from registration_ros.replay.page import Page, Place, Verdict, numbers
from registration_ros.replay.plan import PATH_COLOUR, Plan, walls_of

EDIT_FILES = ("transform.txt", "summary.json", "report.html")
_GREEN, _ORANGE, _RED = "#2b8a3e", "#e8590c", "#c92a2a"
_DRAWN = 2_000_000
_TOLD_ELSEWHERE = ("fit", "reasons", "remarks", "transform", "alignment", "version")


def write_edit_report(
    folder: Path, sources: Mapping[str, str | None], edit: Edit, edited: Edited, findings: Findings
) -> dict[str, Any]:
    """Returns the summary."""
    summary = _summary(sources, edit, edited, findings)
    matrix = "".join(" ".join(f"{value:22.12f}" for value in row) + "\n" for row in edited.T_new_old)
    write_text(folder / "transform.txt", matrix)
    write_text(folder / "summary.json", json.dumps(summary, indent=2) + "\n")

    page = Page(f"Edit of {summary['edited_from']}", _verdict(summary))
    plan, places = _plan(edit, edited), _places(edit, edited)
    plan.places("surveyed point", places)
    page.section("Plan", "In the new frame. Drag to zoom, and double-click to see it all.")
    page.figure(plan.figure())
    if alignment := summary.get("alignment"):
        page.section(
            "Surveyed points", f"Where each point of the map now is, less where it should be. {_scale(summary)}"
        )
        rows = (
            [
                point["name"],
                *("" if v is None else f"{100 * v:.1f}" for v in (*point["residual_m"], point["distance_m"])),
            ]
            for point in alignment["points"]
        )
        page.table(("Point", "x (cm)", "y (cm)", "z (cm)", "Distance (cm)"), rows, places)
    page.section("Transform", "From the old frame to the new one. Move stations, routes and saved poses by it too.")
    page.code(matrix)
    page.section("Details")
    page.facts({name: value for name, value in summary.items() if name not in _TOLD_ELSEWHERE})
    page.write(folder / "report.html")
    return summary


def _summary(sources: Mapping[str, str | None], edit: Edit, edited: Edited, findings: Findings) -> dict[str, Any]:
    T = edited.T_new_old
    summary = {
        "fit": not findings.faults,
        "reasons": findings.faults,
        "remarks": findings.remarks,
        **sources,
        "map_points": len(edited.points),
        "removed_points": len(edited.removed),
        "wall_thickness_m": numbers([edited.surfaces.thickness], 3)[0],
        "grid_resolution_m": edited.plan.resolution,
        "scale": edit.scale,
        "turned_deg": round(math.degrees(se3.to_xyz_rpy(T)[5]), 4),
        "tilted_deg": round(math.degrees(math.atan2(math.hypot(*T[2, :2]), T[2, 2])), 4),
        "transform": T.tolist(),
        "version": version(),
    }
    if edit.survey is not None and (alignment := edited.alignment) is not None:
        distances = alignment.distances
        summary["alignment"] = {
            "rms_m": round(math.sqrt(np.mean(distances**2)), 4),
            "worst_m": round(float(distances.max()), 4),
            "best_scale": round(alignment.scale * edit.scale, 9),
            "points": [
                {"name": name, "residual_m": numbers(residual, 4), "distance_m": round(float(distance), 4)}
                for name, residual, distance in zip(edit.survey.names, alignment.residuals, distances, strict=True)
            ],
        }
    if (placement := edited.placement) is not None:
        summary["share_on_other_map"] = round(placement.share, 3)
        summary["apart_from_other_map_m"] = round(placement.apart, 4)
    return summary


def _verdict(summary: Mapping[str, Any]) -> Verdict:
    figures = [(f"{summary['map_points']:,}", "points")]
    if summary["removed_points"]:
        figures.append((f"{summary['removed_points']:,}", "removed"))
    lengths = {
        "wall thickness": summary["wall_thickness_m"],
        "worst surveyed point": summary.get("alignment", {}).get("worst_m"),
        "apart from the other map": summary.get("apart_from_other_map_m"),
    }
    figures += [(f"{100 * metres:,.1f} cm", label) for label, metres in lengths.items() if metres is not None]
    return Verdict(
        "bad" if summary["reasons"] else "warning" if summary["remarks"] else "good",
        "The map is fit for use." if summary["fit"] else "The map is not fit for use.",
        [*summary["reasons"], *summary["remarks"]],
        figures,
    )


def _scale(summary: Mapping[str, Any]) -> str:
    best = summary["alignment"]["best_scale"]
    return (
        f"The scale error is {100 * (summary['scale'] / best - 1):+.3f} % (best fit: --scale {best:.6g}, not applied)."
    )


def lines_of(summary: Mapping[str, Any]) -> list[str]:
    """For a terminal."""
    verdict = _verdict(summary)
    lines = [verdict.headline, *(f"- {reason}" for reason in verdict.reasons)]
    if alignment := summary.get("alignment"):
        lines += [f"point {point['name']}: residual {point['distance_m']:.3f} m" for point in alignment["points"]]
        lines.append(_scale(summary))
    lines.append("; ".join(f"{label}: {value}" for value, label in verdict.figures))
    return ["".join(filter(str.isprintable, line)) for line in lines]


def _places(edit: Edit, edited: Edited) -> list[Place]:
    if edit.survey is None or edited.alignment is None:
        return []
    return [
        Place(
            str(k),
            f"{name}: {100 * off:.1f} cm off",
            at,
            None,
            _RED if off > USABLE else _ORANGE if off > CLOSE else _GREEN,
        )
        for k, (name, at, off) in enumerate(
            zip(edit.survey.names, edit.survey.surveyed, edited.alignment.distances, strict=True), 1
        )
    ]


def _walls(points: np.ndarray, ground: np.ndarray) -> np.ndarray:
    points = some_of(points, _DRAWN).copy()
    points[:, 2] -= ground_under(ground, points[:, :2])
    return walls_of(points, 0, 0)


def _plan(edit: Edit, edited: Edited) -> Plan:
    plan, cell = Plan(), edited.plan.resolution
    plan.grid(*edited.plan)
    plan.cloud("cloud", _walls(edited.points, edited.points), cell, PATH_COLOUR, shown=False)
    plan.cloud("removed", _walls(edited.removed, edited.points), cell, "#ffa8a8")
    if edit.onto is not None and edited.placement is not None:
        other = edit.onto.sample(_DRAWN)
        plan.cloud("other map", _walls(other, other), edit.onto.surface.size, "#74c0fc")
    for name, polygons, colour in (("crop", edit.crop, _GREEN), ("erase", edit.erase, _ORANGE)):
        plan.lines(name, [np.vstack([corners, corners[:1]]) for corners in polygons], colour)
    return plan
