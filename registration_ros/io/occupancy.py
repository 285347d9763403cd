"""Nav2 occupancy maps: a YAML file that names an image."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from registration_ros.config.schema import SettingsGroup, setting
from registration_ros.errors import InputError
from registration_ros.io.grid_image import UNKNOWN_SHADE, Meaning, Strip, open_image, strips
from registration_ros.io.reading import read_yaml

_FREE_SPACING, _THICKEST = 0.2, 0.5  # metres; what is thicker is a solid thing, whose face is where it is drawn


@dataclass(frozen=True)
class GridFile(SettingsGroup):
    image: str = setting("", "Relative to the YAML file.")
    resolution: float = setting(0.05, "Metres per cell.", (1e-4, 100.0))
    origin: tuple[float, ...] = setting((), "x, y and yaw of the lower left corner.", item=float)
    negate: int = setting(0, "1 if white is occupied.", (0, 1))
    occupied_thresh: float = setting(0.65, "Occupied above this.", (0.0, 1.0))
    free_thresh: float = setting(0.25, "Free below this.", (0.0, 1.0))
    mode: str = setting("trinary", "trinary, scale or raw.")


def is_grid(path: str | Path) -> bool:
    suffix = Path(path).suffix.lower()
    if suffix in (".pgm", ".png"):
        raise InputError(f"{path} is an image with no scale; name the map's YAML file instead")
    return suffix in (".yaml", ".yml")


def read_grid_file(path: str | Path) -> GridFile:
    values = {str(name).lower(): value for name, value in read_yaml(path).items()}
    try:
        for name in ("image", "resolution", "origin"):
            if name not in values:
                raise InputError(f"there is no `{name}:` line; a Nav2 map has image, resolution and origin")
        if isinstance(values.get("negate"), bool):
            values["negate"] = int(values["negate"])
        grid = GridFile(**{name: values[name] for name in GridFile.definitions() if name in values})
        if len(grid.origin) != 3 or grid.mode.lower() not in ("trinary", "scale", "raw"):
            raise InputError("origin must be [x, y, yaw], and mode must be trinary, scale or raw")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return grid.updated({"image": str(Path(path).expanduser().parent / grid.image), "mode": grid.mode.lower()})


def _meaning(grid: GridFile) -> Meaning:
    levels = np.arange(256)
    darkness = levels if grid.negate else 255 - levels
    occupancy = np.where(levels <= 100, levels / 100, np.nan) if grid.mode == "raw" else darkness / 255
    known = levels != UNKNOWN_SHADE
    darkness[UNKNOWN_SHADE] = 255 - UNKNOWN_SHADE  # also where white is occupied
    blended = None if grid.mode == "raw" else darkness.astype(np.uint8)
    return Meaning((occupancy > grid.occupied_thresh) & known, (occupancy < grid.free_thresh) & known, blended)


def read_cells(grid: GridFile) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the occupied and of the free cells, bottom row first."""
    with open_image(grid.image) as image:
        masks = np.zeros((2, image.height, image.width), bool)
        for row, column, *parts, own in strips(image, _meaning(grid)):
            for mask, part in zip(masks, parts, strict=True):
                mask[row : row + len(part), column : column + len(part.T)][own] = part[own]
    return masks[0], masks[1]


def _placed(grid: GridFile, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    x, y, yaw = grid.origin
    along, across = (columns + 0.5) * grid.resolution, (rows + 0.5) * grid.resolution
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.column_stack([x + cos * along - sin * across, y + sin * along + cos * across, np.zeros(len(rows))])


def centres(grid: GridFile, cells: np.ndarray) -> np.ndarray:
    """Of the cells in a mask, in the map frame at z = 0."""
    return _placed(grid, *np.nonzero(cells))


class Plan(NamedTuple):
    """What a localizer needs of a grid."""

    faces: np.ndarray  # the centres of the occupied cells that touch free space: what a scanner can see
    free: np.ndarray  # a sample of the free cells' centres
    thickness: float  # of the walls, in metres


def _plan(grid: GridFile, parts: Iterable[Strip]) -> Plan:
    step = max(int(_FREE_SPACING / grid.resolution), 1)
    faces, some, solid = [], [], 0
    for row, column, occupied, free, own in parts:
        near = np.pad(free, 1)
        near = near[:-2] | near[1:-1] | near[2:]
        rows, columns = np.nonzero((occupied & (near[:, :-2] | near[:, 1:-1] | near[:, 2:]))[own])
        row += own.start
        faces.append(_placed(grid, row + rows, column + columns))
        up, right = (step // 2 - row) % step, (step // 2 - column) % step  # the same lattice in every strip
        rows, columns = np.nonzero(free[own][up::step, right::step])
        some.append(_placed(grid, row + up + step * rows, column + right + step * columns))
        solid += int(np.count_nonzero(occupied[own]))
    if not (count := sum(map(len, faces))):
        name = grid.image or "the map"
        raise InputError(f"{name} has no occupied cell beside a free one; check negate and the two thresholds")
    if grid.origin[2]:
        logging.getLogger("registration_ros").warning(
            "the map's origin has a yaw, which is applied here but not by Nav2's costmaps; export it unrotated"
        )
    return Plan(np.vstack(faces), np.vstack(some), min(2 * grid.resolution * solid / count, _THICKEST))


def plan_of(grid: GridFile, occupied: np.ndarray, free: np.ndarray) -> Plan:
    return _plan(grid, [Strip(0, 0, occupied, free, slice(0, None))])


def read_plan(grid: GridFile) -> Plan:
    with open_image(grid.image) as image:
        return _plan(grid, strips(image, _meaning(grid)))


def wall_points(grid: GridFile) -> np.ndarray:
    return read_plan(grid).faces
