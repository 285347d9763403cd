"""From a map file to a PriorMap, through a disposable cache."""

from __future__ import annotations

import contextlib
import hashlib
import logging
from pathlib import Path

import numpy as np

from registration_ros.cache import cache_dir
from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.array_file import read_arrays, write_arrays
from registration_ros.io.cloud_files import LARGEST_FILE
from registration_ros.io.grid_image import open_image
from registration_ros.io.map_sources import cloud_files, find_map, read_map_cloud
from registration_ros.io.occupancy import GridFile, Plan, is_grid, plan_of, read_grid_file, read_plan
from registration_ros.io.reading import digest, reading
from registration_ros.io.units import evident_unit
from registration_ros.localization.prior_map import FORMAT, CentredCloud, PriorMap

CACHE_BYTES = 4 << 30
_READING = 2  # raised when a file gives other points than before, so that the cache follows
_COARSEST_CELL = 2.0  # metres; more is a number of centimetres or millimetres
_log = logging.getLogger("registration_ros")


def _identity(files: list[Path], placement: str = "") -> str:
    digests = []
    for path in files:
        with reading(path, LARGEST_FILE) as file:
            digests.append(digest(file, placement))
    return digests[0] if len(files) == 1 else hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:32]


def _recall(entry: Path, identity: str) -> PriorMap | None:
    try:
        arrays = read_arrays(entry, held=["table"])  # every scan reads all over it
        prior = PriorMap.from_arrays(arrays, identity, entry.parent)
    except MemoryError:
        raise
    except Exception:  # missing, or damaged in any way at all
        return None
    with contextlib.suppress(OSError):
        entry.touch()
    return prior


def _remember(entry: Path, prior: PriorMap) -> None:
    """Also drops the entries used longest ago, down to the cache's size."""
    arrays = prior.to_arrays()
    room = CACHE_BYTES - sum(array.nbytes for array in arrays.values())
    if room < 0:
        return
    with contextlib.suppress(OSError, InputError):
        write_arrays(entry, arrays)
        others = [
            path for path in entry.parent.iterdir() if path.suffix in (".arrays", ".npz", ".part") and path != entry
        ]
        for other in sorted(others, key=lambda path: -path.stat().st_mtime):
            room -= other.stat().st_size
            if room < 0:
                other.unlink()


def load_map(path: str | Path, settings: Settings) -> PriorMap:
    """Whatever `find_map` takes. The map's identity is a hash of its content, whatever its name."""
    found = find_map(path, for_scanner=bool(settings.scan_topics and not settings.cloud_topics))
    grid = read_grid_file(found) if found.is_file() and is_grid(found) else None
    if grid:
        if grid.resolution > _COARSEST_CELL:
            raise InputError(f"{found} has cells of {grid.resolution:g} m; give resolution and origin in metres")
        with open_image(grid.image):  # refuses too many cells before they are hashed
            identity = _identity([Path(grid.image)], repr(grid.updated({"image": ""})))
    else:
        identity = _identity(cloud_files(found))
    entry = cache_dir() / "maps" / f"{identity}-{_READING}.{FORMAT}-{settings.map_resolution!r}.arrays"
    prior = _recall(entry, identity)
    if prior is None:
        if grid:
            prior = _prior_of(read_plan(grid), settings, identity)
        else:
            prior = PriorMap.of(CentredCloud.of(_announced(_in_metres(found))), settings, identity, folder=entry.parent)
        _remember(entry, prior)
        prior = _recall(entry, identity) or prior  # which frees the files that building took
    return prior


def _in_metres(path: Path) -> np.ndarray:
    points = read_map_cloud(path)
    if unit := evident_unit(points):
        name, metres = unit
        raise InputError(
            f"{path} seems to be in {name}, since as metres its points would be too far apart to localize in; "
            f"convert it with `edit --scale {metres}`"
        )
    return points


def _prior_of(plan: Plan, settings: Settings, identity: str) -> PriorMap:
    return PriorMap.build(_announced(plan.faces), settings, True, identity, plan.free, plan.thickness)


def prior_of_grid(
    occupied: np.ndarray,
    free: np.ndarray,
    resolution: float,
    origin: tuple[float, ...],
    settings: Settings,
    identity: str = "",
) -> PriorMap:
    """From masks of the cells, bottom row first. `origin` is the x, y and yaw of their lower left corner."""
    return _prior_of(plan_of(GridFile(resolution=resolution, origin=origin), occupied, free), settings, identity)


def _announced(points: np.ndarray) -> np.ndarray:
    low, high = (" ".join(f"{bound(axis):.1f}" for axis in points.T) for bound in (np.min, np.max))
    _log.info("preparing the map, once: %s points from (%s) to (%s)", f"{len(points):,}", low, high)
    return points
