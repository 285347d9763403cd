"""Which files a map's path stands for: a cloud, a Nav2 grid, a folder of tiles, or the folder that `map` wrote."""

from __future__ import annotations

import contextlib
import logging
import os
from pathlib import Path

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.cloud_files import READERS, claimed_points, read_cloud, read_cloud_and_unit, refuse_too_many
from registration_ros.io.occupancy import is_grid, read_grid_file

# Of one kind of tile, in the order of choice: a readme.txt or an index.csv beside them is no tile.
_TILES = (
    (".pcd", ".ply", ".laz", ".las", ".e57"),
    (".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc"),
    (".csv", ".tsv"),
    (".txt",),
)
_LARGEST_FLAT_MAP = 2_000_000  # points
_COMMON_NAMES = ("map", "cloud", "globalmap", "global_map", "pointcloud_map", "scans")  # as mapping programs write
_log = logging.getLogger("registration_ros")


def find_map(path: str | Path, for_scanner: bool = False) -> Path:
    """The one file that `path` stands for, or the folder itself if that holds tiles. Raises InputError if none does.

    Of a cloud and its grid, the grid is for a 2D scanner, and for any sensor if the cloud is flat.
    """
    given = Path(path).expanduser()
    if not str(path).strip() or not os.path.exists(given):
        raise InputError(f"there is no map at {str(path)!r}; name a cloud file, a Nav2 map YAML or a map's folder")
    if not given.is_dir():
        return given
    tiles = _tiles(given)
    grids = [file for file in _files(given) if file.suffix.lower() in (".yaml", ".yml") and _is_nav2_map(file)]
    pairs = {tile: grid for grid in grids for tile in tiles if tile.stem == grid.stem}
    if given / "map.pcd" in pairs or len(pairs) == len(tiles) == 1:
        cloud = given / "map.pcd" if given / "map.pcd" in pairs else tiles[0]
        return pairs[cloud] if for_scanner or _is_flat(cloud) else cloud
    if len(grids) == 1 and not pairs and (for_scanner or not tiles or tiles[0].suffix.lower() in (".csv", ".txt")):
        return grids[0]
    if pairs or (grids and not tiles):
        raise InputError(f"{path} holds several maps; name one, such as {next(iter(pairs), grids[0])}")
    if not tiles:
        inner = next((file for file in sorted(given.glob("*/*")) if file.suffix.lower() in _TILES[0]), None)
        raise InputError(f"there is no map in {path}; " + (f"try {inner.parent}" if inner else "name the map's file"))
    return tiles[0] if len(tiles) == 1 else given


def cloud_files(path: str | Path) -> list[Path]:
    """Of a cloud or a folder of tiles. Too many points are refused by the headers alone."""
    found = find_map(path)
    files = _tiles(found) if found.is_dir() else [found]
    refuse_too_many(path, sum(map(claimed_points, files)))
    return files


def read_map_cloud(path: str | Path) -> np.ndarray:
    """The points of a cloud or of all its tiles, converted to metres where a file states another unit."""
    files, parts, units = cloud_files(path), [], set()
    count = 0
    for file in files:
        (points, _, _), unit = read_cloud_and_unit(file, may_be_empty=len(files) > 1)
        refuse_too_many(path, count := count + len(points))
        if unit:
            points *= unit
        if len(points):
            parts.append(points)
            units.add(unit or (1, 1, 1))
    if not parts:
        raise InputError(f"the tiles in {path} hold no finite points; export them again")
    for x, _, z in units - {(1, 1, 1)}:
        _log.info("%s is converted to metres: its unit is %.6g m%s", path, x, f", and {z:.6g} m in height" * (x != z))
    if len(parts) == 1:
        return parts[0]
    _log.info("%s is one map of %d tiles", path, len(files))
    whole = np.empty((count, 3))
    while parts:  # each tile is let go once it is copied, so that the map is not held twice
        points = parts.pop()
        whole[count - len(points) : count], count = points, count - len(points)
    return whole


def default_map_id(path: str | Path, identity: str) -> str:
    """The file's name. Where every site's map has that name, the folder's, with the start of the map's hash."""
    given = Path(os.path.abspath(os.path.expanduser(path)))
    if given.suffix.lower() not in (*READERS, ".yaml", ".yml"):
        return f"{given.name}-{identity[:8]}"
    return f"{given.parent.name}-{identity[:8]}" if given.stem.lower() in _COMMON_NAMES else given.stem


def map_inputs(path: str | Path | None) -> list[Path]:
    """All that a command which reads this map must leave alone."""
    if not path:
        return []
    found = [given := Path(path).expanduser()]
    for grid in [given] if is_grid(given) else [*given.glob("*.y*ml"), given.parent / f"{given.stem}.yaml"]:
        with contextlib.suppress(InputError):
            found += [grid, Path(read_grid_file(grid).image), grid.with_suffix(".pcd")]
    return found


def _files(folder: Path) -> list[Path]:
    try:
        return sorted(file for file in folder.iterdir() if not file.name.startswith(".") and not file.is_dir())
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}; check the path") from None


def _tiles(folder: Path) -> list[Path]:
    """A tile that is there in two formats counts once."""
    files = _files(folder)
    for suffixes in _TILES:
        if tiles := {file.stem: file for suffix in suffixes[::-1] for file in files if file.suffix.lower() == suffix}:
            return sorted(tiles.values())
    return []


def _is_nav2_map(path: Path) -> bool:
    with contextlib.suppress(InputError):
        return bool(read_grid_file(path))
    return path.name == "map.yaml"  # what is wrong with it is said when it is used


def _is_flat(cloud: Path) -> bool:
    return claimed_points(cloud) <= _LARGEST_FLAT_MAP and bool(np.ptp(read_cloud(cloud)[:, 2]) < 1e-6)
