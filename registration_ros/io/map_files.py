"""A map's folder: map.pcd, and the same map as a Nav2 occupancy grid in map.pgm and map.yaml."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.io.atomic import atomic_write, write_text
from registration_ros.io.cloud_files import write_cloud
from registration_ros.io.editable_map import read_editable_map
from registration_ros.io.map_sources import find_map
from registration_ros.io.maps import load_map
from registration_ros.io.occupancy import UNKNOWN_SHADE, is_grid
from registration_ros.localization.prior_map import PriorMap
from registration_ros.mapping.editing.grids import moved
from registration_ros.mapping.floor_plan import FloorPlan
from registration_ros.mapping.site_map import Atlas
from registration_ros.mapping.updating import OldMap

MAP_FILES = ("map.pcd", "map.pgm", "map.yaml")
PIECE_FILES = ("piece_*.pcd", "piece_*.pgm", "piece_*.yaml")
_OCCUPIED, _FREE = 0, 254
_GRID = """image: {}.pgm
mode: trinary
resolution: {:g}
origin: [{:.4f}, {:.4f}, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
"""


def write_map(folder: Path, points: np.ndarray, plan: FloorPlan, name: str = "map") -> None:
    shades = np.full(plan.free.shape, UNKNOWN_SHADE, np.uint8)
    shades[plan.free], shades[plan.occupied] = _FREE, _OCCUPIED
    write_cloud(folder / f"{name}.pcd", points)
    with atomic_write(folder / f"{name}.pgm") as file:
        file.write(f"P5\n{len(shades.T)} {len(shades)}\n255\n".encode() + shades[::-1].tobytes())
    write_text(folder / f"{name}.yaml", _GRID.format(name, plan.resolution, *plan.corner))


def write_atlas(folder: Path, atlas: Atlas) -> None:
    for site in atlas.maps:
        write_map(folder, site.points, site.plan, site.name)


def read_old_map(path: str | Path, settings: Settings) -> OldMap:
    """A cloud with the grid of the same name beside it, or either alone."""
    path = find_map(path)
    (points, grid), traced = read_editable_map(path), is_grid(path) and not path.with_suffix(".pcd").is_file()
    plan = grid and moved(grid, np.eye(3))
    if traced or plan is None or np.ptp(points[:, 2]):
        cloud = path.with_suffix(".pcd") if is_grid(path) and not traced else path
        return OldMap(load_map(cloud, settings), points, plan, traced)
    # The cloud has no paint in it, and the grid knows what is free.
    free = (np.argwhere(plan.free[::2, ::2])[:, ::-1] * 2 + 0.5) * plan.resolution + plan.corner
    prior = PriorMap.build(points, settings, free=np.column_stack([free, np.full(len(free), points[0, 2])]))
    return OldMap(prior, points, plan, False)
