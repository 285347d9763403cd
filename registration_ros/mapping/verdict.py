"""Whether a map is fit for use, and which of its places are worth a look."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from registration_ros.localization.prior_map import PriorMap
from registration_ros.mapping.closure import LOCAL
from registration_ros.mapping.joining import metres_of, search_for
from registration_ros.mapping.site_map import SHORTEST, Atlas
from registration_ros.mapping.solver import WORLD, misses
from registration_ros.mapping.surfaces import surfaces_of

WHOLE = 0.9  # share of the drive that a map must hold
_THICK, _THICK_VOXELS = 0.15, 2  # metres, or voxels if those are more; twice that is unfit
_MOST_STRAINED = 0.1  # share of the closures
_DOUBLED = 3  # submaps in a row, which no passing truck explains
_SEARCHED, _SEARCH_EVERY = 24, 4  # places at most, and submaps between them at least


class Spot(NamedTuple):
    kind: str
    text: str
    position: np.ndarray


class Judgement(NamedTuple):
    faults: list[str]  # each makes the map unfit
    remarks: list[str]
    spots: list[Spot]
    loops: np.ndarray  # K x 2 x 3: the two ends of each closure
    figures: dict[str, float]


def judge(atlas: Atlas) -> Judgement:
    graph, site = atlas.graph, atlas.maps[0]
    own = [edge for edge in graph.network.edges if edge.closure and edge.new in site.corrections]
    loops = [[_position(atlas, edge.old), _position(atlas, edge.new)] for edge in own if edge.old != WORLD]
    left = np.linalg.norm(misses(graph.poses, own)[:, :3], axis=1)
    mapped, flat = metres_of(graph, site.piece), graph.submaps[0].kind.flat
    figures = {
        "metres_mapped": mapped,
        "metres_driven": sum(one.metres for one in graph.submaps),
        "keyframes": sum(len(graph.submaps[k].keyframes) for k in site.piece),
        "loops": len(loops),
        "largest_drift_m": graph.largest_drift,
        "closure_residual_m": float(np.sqrt(np.mean(left**2))) if own else math.nan,
        "wall_thickness_m": surfaces_of(site.points, flat).thickness if len(site.points) else math.nan,
    }
    judgement = Judgement([], [], [], np.reshape(loops, (-1, 2, 3)), figures)
    _judge_extent(atlas, judgement)
    strained = [
        edge.new for edge, miss in zip(own, left, strict=True) if miss > LOCAL * graph.submaps[edge.new].kind.cell
    ]
    if strained:
        line = f"{len(strained)} of {len(own)} closures disagree with the others, by up to {left.max():.1f} m."
        (judgement.faults if len(strained) > _MOST_STRAINED * len(own) else judgement.remarks).append(line)
        _mark(atlas, judgement, strained, "strained", "A closure here disagrees with the others; check the walls")
    _judge_walls(atlas, judgement)
    weak = [k for k in site.piece if graph.submaps[k].middle.weak]
    if _mark(atlas, judgement, weak, "weak", "The scene leaves the position open here, so a vehicle needs its wheels"):
        judgement.remarks.append(f"For {metres_of(graph, np.array(weak)):.0f} m, the scene does not fix the position.")
    return judgement


def _judge_extent(atlas: Atlas, judgement: Judgement) -> None:
    mapped, driven = judgement.figures["metres_mapped"], judgement.figures["metres_driven"]
    if atlas.old is None and mapped < SHORTEST:
        judgement.faults.append(f"The map is of one spot: it holds {mapped:.1f} m of driving. Record a longer drive.")
    elif mapped < WHOLE * driven:
        judgement.faults.append(f"The map holds only {mapped:,.0f} m of the {driven:,.0f} m that were driven.")
    if atlas.old is None and atlas.maps[0].piece[0]:
        judgement.remarks.append("The drive's start is not in the map, so the origin is where the mapped part begins.")
    judgement.remarks.extend(pieces_left(atlas))


def pieces_left(atlas: Atlas) -> list[str]:
    return [
        f"{piece.name}.pcd holds {metres_of(atlas.graph, piece.piece):,.0f} m that have no certain place in the map; "
        "add a drive that overlaps both by some 20 m."
        for piece in atlas.maps[1:]
    ]


def _judge_walls(atlas: Atlas, judgement: Judgement) -> None:
    site, thickness = atlas.maps[0], judgement.figures["wall_thickness_m"]
    limit = max(_THICK, _THICK_VOXELS * site.voxel)
    if math.isnan(thickness):
        judgement.faults.append("The map has no walls to localize against.")
    elif thickness > limit:
        line = f"The walls are {100 * thickness:.0f} cm thick; check the sensor's mount and clock with `calibrate`."
        (judgement.faults if thickness > 2 * limit and atlas.old is None else judgement.remarks).append(line)
    doubled = [k for k in sorted(atlas.graph.at_odds) if k in site.corrections]
    doubled = [k for run in _runs(doubled) if len(run) >= _DOUBLED for k in run]
    if count := _mark(atlas, judgement, doubled, "open loop", "The drive came back here, and the two visits differ"):
        judgement.faults.append(f"A loop is left open at {_places(count)}, where walls may be doubled.")


def add_look_alikes(atlas: Atlas, judgement: Judgement, load: Callable[[], PriorMap]) -> None:
    """Wakes a vehicle up at some places along the drive, in the map as the localizer has it.

    To make room for that map, the graph gives up its other rays.
    """
    graph = atlas.graph
    nodes = [int(k) for k in atlas.maps[0].piece if graph.submaps[k].keyframes and not graph.submaps[k].middle.weak]
    nodes = nodes[:: max(math.ceil(len(nodes) / _SEARCHED), _SEARCH_EVERY)]
    graph.keep_only(nodes)
    prior = load()
    alike = [k for k in nodes if len(search_for(graph, k, prior, 1).run()[0].places) > 1]
    text = "Another place looks the same, so a vehicle that starts here needs an initial pose or a short drive"
    judgement.spots.extend(Spot("ambiguous", text, _position(atlas, k)) for k in alike)
    if alike:
        judgement.remarks.append(f"{len(alike)} of {_places(len(nodes))} that were tried look like another.")


def _mark(atlas: Atlas, judgement: Judgement, nodes: list[int], kind: str, text: str) -> int:
    """One spot for each stretch. Returns how many."""
    runs = _runs(sorted(nodes))
    judgement.spots.extend(Spot(kind, text, _position(atlas, run[len(run) // 2])) for run in runs)
    return len(runs)


def _runs(nodes: list[int]) -> list[list[int]]:
    return [run.tolist() for run in np.split(np.array(nodes), np.flatnonzero(np.diff(nodes) > 2) + 1) if len(run)]


def _position(atlas: Atlas, node: int) -> np.ndarray:
    middle = atlas.graph.submaps[node].middle
    return atlas.maps[0].corrections.pose(node, middle.travelled, middle.T_odometer_base)[:3, 3]


def _places(count: int) -> str:
    return f"{count} place{'s' * (count != 1)}"
