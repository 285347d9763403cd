"""A map's cloud together with its occupancy grid, whichever of the two was named."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.io.map_sources import find_map, read_map_cloud
from registration_ros.io.occupancy import GridFile, is_grid, read_cells, read_grid_file, wall_points
from registration_ros.mapping.editing.grids import Grid


def _grid(file: GridFile) -> Grid:
    x, y, yaw = file.origin
    T_map_corner = se3.from_xyz_rpy([x, y, 0, 0, 0, yaw])[np.ix_((0, 1, 3), (0, 1, 3))]
    return Grid(*read_cells(file), T_map_corner @ np.diag([file.resolution, file.resolution, 1]))


def read_editable_map(path: str | Path) -> tuple[np.ndarray, Grid | None]:
    """The two belong together if they have one name. A grid with no cloud gives the points of its walls."""
    path = find_map(path)
    if is_grid(path):
        file, cloud = read_grid_file(path), path.with_suffix(".pcd")
        return read_map_cloud(cloud) if cloud.is_file() else wall_points(file), _grid(file)
    points, grid = read_map_cloud(path), None
    if (beside := path.parent / f"{path.stem}.yaml").is_file():
        try:
            grid = _grid(read_grid_file(beside))
        except InputError as error:
            logging.getLogger("registration_ros").warning("the grid is made from the cloud, since %s", error)
    return points, grid
