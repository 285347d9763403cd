"""A map's folder: map.pcd, and the same map as a Nav2 occupancy grid in map.pgm and map.yaml."""

from __future__ import annotations

import contextlib
from pathlib import Path

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.atomic import atomic_write, write_text
from registration_ros.io.cloud_files import write_cloud
from registration_ros.io.map_sources import find_map, read_map_cloud
from registration_ros.io.occupancy import UNKNOWN_SHADE, centres, is_grid, read_cells, read_grid_file
from registration_ros.mapping.floor_plan import FloorPlan
from registration_ros.mapping.site_map import OldMap

MAP_FILES = ("map.pcd", "map.pgm", "map.yaml")
_OCCUPIED, _FREE = 0, 254
_GRID = """image: map.pgm
mode: trinary
resolution: {:g}
origin: [{:.4f}, {:.4f}, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
"""


def write_map(folder: Path, points: np.ndarray, plan: FloorPlan) -> None:
    shades = np.full(plan.free.shape, UNKNOWN_SHADE, np.uint8)
    shades[plan.free], shades[plan.occupied] = _FREE, _OCCUPIED
    write_cloud(folder / "map.pcd", points)
    with atomic_write(folder / "map.pgm") as file:
        file.write(f"P5\n{len(shades.T)} {len(shades)}\n255\n".encode() + shades[::-1].tobytes())
    write_text(folder / "map.yaml", _GRID.format(plan.resolution, *plan.corner))


def read_old_map(path: str | Path, cell: float) -> OldMap:
    """A cloud with the grid of the same name beside it, if there is one; or a grid alone."""
    if is_grid(path := find_map(path)):
        grid = read_grid_file(path)
        occupied, vacant = read_cells(grid)
        return OldMap(centres(grid, occupied), centres(grid, vacant), cell, grid.resolution)
    free, resolution = np.zeros((0, 3)), 0.0
    with contextlib.suppress(InputError):  # absent, or no grid: the cloud's floor then says what is free
        grid = read_grid_file(path.parent / f"{path.stem}.yaml")
        free, resolution = centres(grid, read_cells(grid)[1]), grid.resolution
    return OldMap(read_map_cloud(path), free, cell, resolution)
