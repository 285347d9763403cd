"""One edit of a map: scale, level, align or place, then crop and erase."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.fitting.floor import Floor, floor_of, upright_turn
from registration_ros.geometry import se3
from registration_ros.geometry.samples import some_of
from registration_ros.localization.prior_map import PriorMap
from registration_ros.mapping.editing import grids
from registration_ros.mapping.editing.placing import Placement, place
from registration_ros.mapping.editing.polygons import inside
from registration_ros.mapping.editing.survey import Alignment, SurveyPoints, align
from registration_ros.mapping.floor_plan import FloorPlan
from registration_ros.mapping.surfaces import Surfaces, surfaces_of

LEVEL = math.radians(2)  # up to this tilt, a grid still shows what a vehicle meets
_FAR = 1000.0  # metres from the origin, beyond which a map is levelled about its own middle


@dataclass(frozen=True)
class Edit:
    scale: float = 1.0
    level: bool = False
    survey: SurveyPoints | None = None  # with `onto`, only a first guess
    onto: PriorMap | None = None
    crop: list[np.ndarray] = field(default_factory=list)  # polygons in the new frame
    erase: list[np.ndarray] = field(default_factory=list)


class Edited(NamedTuple):
    points: np.ndarray
    flat: bool
    plan: FloorPlan
    T_new_old: np.ndarray  # with the scale
    removed: np.ndarray  # points, in the new frame
    surfaces: Surfaces
    floor: Floor | None
    alignment: Alignment | None
    placement: Placement | None
    remarks: list[str]


def apply(edit: Edit, points: np.ndarray, grid: grids.Grid | None) -> Edited:
    flat, remarks = bool(np.ptp(points[:, 2]) < 1e-6), []
    T_scaled_old, T = np.diag([edit.scale] * 3 + [1.0]), np.eye(4)  # T moves the scaled map
    points = points * edit.scale
    surfaces = surfaces_of(points, flat)
    floor = None if flat else floor_of(points, surfaces.normals)
    if edit.level and not flat:
        if floor is None:
            raise InputError("the map has no floor that slopes by under 40°; level it by --align with heights instead")
        T = _levelling(floor)
    if edit.level and (floor is None or floor.share < 0.5):
        remarks.append(
            "A 2D map is level already." if flat else "The ground is no plane, so it is level only on average."
        )
    alignment = placement = None
    if edit.survey is not None:
        alignment = _aligned(edit, edit.survey, T, floor, flat, remarks)
        T = alignment.T_site_map @ T
    if edit.onto is not None:
        T_level = _levelling(floor) if floor and floor.tilt > LEVEL else np.eye(4)
        level = se3.transform(T_level, points)
        plan = _followed(grid, T_level, edit.scale, floor) or grids.from_cloud(level, surfaces.spacing, flat)[0]
        placement = place(level, flat, plan, edit.onto, T @ se3.invert(T_level) if alignment else None)
        T, alignment = placement.T_other_map @ T_level, None

    points, removed = _cut(se3.transform(T, points), edit, remarks)
    followed = _followed(grid, T, edit.scale, floor)
    if len(removed) or T[2, 2] < math.cos(LEVEL):
        surfaces = surfaces_of(points, flat)
    floor = floor and Floor(se3.transform(T, floor.point), T[:3, :3] @ floor.up, floor.share)
    plan = grids.cut(followed or _made(points, surfaces, floor, flat, grid is not None, remarks), edit.crop, edit.erase)
    return Edited(points, flat, plan, T @ T_scaled_old, removed, surfaces, floor, alignment, placement, remarks)


def _levelling(floor: Floor) -> np.ndarray:
    """Lays the floor at z = 0, and keeps the origin's x and y."""
    pivot = np.zeros(3) if np.abs(floor.point[:2]).max() < _FAR else floor.point
    T = upright_turn(floor.up)
    T[:3, 3] = pivot - T[:3, :3] @ pivot
    T[2, 3] -= se3.transform(T, floor.point)[2]
    return T


def _aligned(
    edit: Edit, survey: SurveyPoints, T: np.ndarray, floor: Floor | None, flat: bool, remarks: list[str]
) -> Alignment:
    """Of the map as `T` has moved it. A point with no height is taken to be on the floor."""
    picked = survey.in_map * edit.scale
    unknown = np.isnan(picked[:, 2])
    picked[unknown, 2] = floor.height_at(picked[unknown, :2]) if floor else 0.0
    picked = se3.transform(T, picked)
    picked[unknown | flat, 2] = np.nan
    if (
        np.isfinite([survey.in_map[:, 2], survey.surveyed[:, 2]]).any()
        and np.isnan(picked + survey.surveyed)[:, 2].all()
    ):
        remarks.append("The table's heights are not used, since that takes a 3D map and both map_z and z.")
    up = None if edit.level or flat else floor.up if floor else np.array([0.0, 0.0, 1.0])
    return align(survey._replace(in_map=picked), up, edit.scale)


def _followed(grid: grids.Grid | None, T: np.ndarray, scale: float, floor: Floor | None) -> FloorPlan | None:
    """The grid as the floor moves, unless that tilts too far."""
    if grid is None or T[2, 2] < math.cos(LEVEL):
        return None
    lift = np.array([(scale, 0, 0), (0, scale, 0), (0, 0, 0), (0, 0, 1.0)])
    if floor is not None:
        lift[2] = *(-scale * floor.up[:2] / floor.up[2]), floor.height_at(np.zeros(2))
    return grids.moved(grid, T[[0, 1, 3]] @ lift)


def _made(
    points: np.ndarray, surfaces: Surfaces, floor: Floor | None, flat: bool, had_one: bool, remarks: list[str]
) -> FloorPlan:
    if floor and floor.tilt > LEVEL:
        points = np.column_stack([points[:, :2], points[:, 2] - floor.height_at(points[:, :2])])
    plan, floor_seen = grids.from_cloud(points, surfaces.spacing, flat)
    if had_one:
        remarks.append("The map was tilted, so its grid was made anew; paint in again what was painted in the old one.")
    if not floor_seen:
        remarks.append("The cloud shows no floor, so the grid takes all within its outline as free; check map.pgm.")
    return plan


def _cut(points: np.ndarray, edit: Edit, remarks: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Those that stay, and those that go."""
    x, y = points[:, 0], points[:, 1]
    kept = inside(edit.crop, x, y) if edit.crop else np.ones(len(points), bool)
    for number, polygon in enumerate(edit.erase, 1):
        erased = inside([polygon], x, y)
        kept &= ~erased
        if not erased.any():
            remarks.append(f"Area {number} to erase holds no point; {_bounds(points)}.")
    if not kept.any():
        raise InputError(f"--crop and --erase leave no point; {_bounds(points)}")
    return points[kept], points[~kept]


def _bounds(points: np.ndarray) -> str:
    (x0, y0), (x1, y1) = np.percentile(some_of(points, 50_000)[:, :2], [0.1, 99.9], axis=0)
    return f"polygons are in the new frame, where the map spans x {x0:.1f} to {x1:.1f} and y {y0:.1f} to {y1:.1f}"
