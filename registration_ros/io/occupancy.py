"""Nav2 occupancy maps: a YAML file that names an image."""

from __future__ import annotations

import logging
import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from registration_ros.config.schema import SettingsGroup, setting
from registration_ros.errors import InputError
from registration_ros.io.reading import read_yaml, reading

LARGEST_IMAGE = 1 << 30
MOST_CELLS = 170_000_000
_FREE_SPACING, _THICKEST = 0.2, 0.5  # metres; what is thicker is a solid thing, whose face is where it is drawn
UNKNOWN_SHADE = 205  # as map_saver writes it, though its own free_thresh of 0.25 would make that free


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


def _shades(path: str) -> np.ndarray:
    """From 0 to 255, bottom row first. What is transparent is unknown."""
    from PIL import Image

    with reading(path, LARGEST_IMAGE) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            with Image.open(file) as image:
                if image.width * image.height > MOST_CELLS:
                    raise Image.DecompressionBombError
                image.load()  # older NumPy hides an error that is raised while it converts
                if image.mode == "L":
                    return np.asarray(image)[::-1]
                if image.mode.startswith("I"):
                    return (np.asarray(image)[::-1] >> 8).astype(np.uint8)
                pixels = np.asarray(image.convert("RGBA"))[::-1]
        except Image.DecompressionBombError:
            raise InputError(f"{path} has over {MOST_CELLS:,} cells, the limit; crop it or use larger cells") from None
        except (ValueError, SyntaxError) as error:
            raise InputError(f"cannot read the image {path}: {error}; copy or export it again") from None
    return np.where(pixels[..., 3] < 255, UNKNOWN_SHADE, pixels[..., :3].sum(2, np.uint16) // 3).astype(np.uint8)


def read_cells(grid: GridFile) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the occupied and of the free cells, bottom row first."""
    levels = np.arange(256)
    if grid.mode == "raw":
        occupancy = np.where(levels <= 100, levels / 100, np.nan)
    else:
        occupancy = (levels if grid.negate else 255 - levels) / 255
    shades, known = _shades(grid.image), levels != UNKNOWN_SHADE
    return ((occupancy > grid.occupied_thresh) & known)[shades], ((occupancy < grid.free_thresh) & known)[shades]


def centres(grid: GridFile, cells: np.ndarray) -> np.ndarray:
    """Of the cells in a mask, in the map frame at z = 0."""
    (rows, columns), (x, y, yaw) = np.nonzero(cells), grid.origin
    along, across = (columns + 0.5) * grid.resolution, (rows + 0.5) * grid.resolution
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.column_stack([x + cos * along - sin * across, y + sin * along + cos * across, np.zeros(len(rows))])


class Plan(NamedTuple):
    """What a localizer needs of a grid."""

    faces: np.ndarray  # the centres of the occupied cells that touch free space: what a scanner can see
    free: np.ndarray  # a sample of the free cells' centres
    thickness: float  # of the walls, in metres


def plan_of(grid: GridFile, occupied: np.ndarray, free: np.ndarray) -> Plan:
    near = np.pad(free, 1)
    near = near[:-2] | near[1:-1] | near[2:]
    faces = centres(grid, occupied & (near[:, :-2] | near[:, 1:-1] | near[:, 2:]))
    if not len(faces):
        name = grid.image or "the map"
        raise InputError(f"{name} has no occupied cell beside a free one; check negate and the two thresholds")
    if grid.origin[2]:
        logging.getLogger("registration_ros").warning(
            "the map's origin has a yaw, which is applied here but not by Nav2's costmaps; export it unrotated"
        )
    step = max(int(_FREE_SPACING / grid.resolution), 1)
    some = centres(grid.updated({"resolution": step * grid.resolution}), free[step // 2 :: step, step // 2 :: step])
    return Plan(faces, some, min(2 * grid.resolution * np.count_nonzero(occupied) / len(faces), _THICKEST))


def wall_points(grid: GridFile) -> np.ndarray:
    return plan_of(grid, *read_cells(grid)).faces
