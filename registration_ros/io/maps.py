"""From a map file to a PriorMap, through a disposable cache."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import zipfile
from pathlib import Path

import numpy as np

from registration_ros.cache import cache_dir
from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.atomic import atomic_write
from registration_ros.io.cloud_files import LARGEST_FILE, read_cloud
from registration_ros.io.occupancy import GridFile, is_grid, plan_of, read_cells, read_grid_file
from registration_ros.io.reading import reading
from registration_ros.localization.prior_map import FORMAT, PriorMap

CACHE_BYTES = 4 << 30
_log = logging.getLogger("registration_ros")


def _identity(path: str | Path, placement: str = "") -> str:
    digest = hashlib.sha256(placement.encode())
    with reading(path, LARGEST_FILE) as found, found.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()[:32]


def _recall(entry: Path, identity: str) -> PriorMap | None:
    try:
        arrays = {}
        with zipfile.ZipFile(entry) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                    if member.read(1):  # the checksum is compared only at a member's end
                        return None
        prior = PriorMap.from_arrays(arrays, identity)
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
        with atomic_write(entry) as file:
            np.savez(file, **arrays)  # type: ignore[arg-type, unused-ignore]
        others = [path for path in entry.parent.iterdir() if path.suffix in (".npz", ".part") and path != entry]
        for other in sorted(others, key=lambda path: -path.stat().st_mtime):
            room -= other.stat().st_size
            if room < 0:
                other.unlink()


def load_map(path: str | Path, settings: Settings) -> PriorMap:
    """A cloud file or a Nav2 map YAML. The map's identity is a hash of its content, whatever its name."""
    grid = read_grid_file(path) if is_grid(path) else None
    identity = _identity(grid.image, repr(grid.updated({"image": ""}))) if grid else _identity(path)
    entry = cache_dir() / "maps" / f"{identity}-{FORMAT}-{settings.map_resolution!r}.npz"
    prior = _recall(entry, identity)
    if prior is None:
        if grid:
            prior = prior_of_grid(*read_cells(grid), grid.resolution, grid.origin, settings, identity)
        else:
            prior = PriorMap.build(_announced(read_cloud(path)), settings, identity=identity)
        _remember(entry, prior)
    return prior


def prior_of_grid(
    occupied: np.ndarray,
    free: np.ndarray,
    resolution: float,
    origin: tuple[float, ...],
    settings: Settings,
    identity: str = "",
) -> PriorMap:
    """From masks of the cells, bottom row first. `origin` is the x, y and yaw of their lower left corner."""
    plan = plan_of(GridFile(resolution=resolution, origin=origin), occupied, free)
    return PriorMap.build(_announced(plan.faces), settings, True, identity, plan.free, plan.thickness)


def _announced(points: np.ndarray) -> np.ndarray:
    low, high = (" ".join(f"{bound(axis):.1f}" for axis in points.T) for bound in (np.min, np.max))
    _log.info("preparing the map, once: %s points from (%s) to (%s)", f"{len(points):,}", low, high)
    return points
