"""The image of an occupancy map, in strips, so that unknown space costs next to nothing."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.reading import reading
from registration_ros.io.soft_edges import FEWEST_SHADES, REACH, sharpen

LARGEST_IMAGE = 1 << 30
MOST_CELLS = 170_000_000
UNKNOWN_SHADE = 205  # as map_saver writes it, though its own free_thresh of 0.25 would make that free
_STRIP_CELLS, _FEWEST_ROWS = 1 << 21, 128


class Meaning(NamedTuple):
    """Of each of the 256 shades."""

    occupied: np.ndarray
    free: np.ndarray
    darkness: np.ndarray | None  # 255 for a wall; None where shades are not to be blended


class Strip(NamedTuple):
    """Masks of a part of the grid, bottom row first. Beside it, all is unknown."""

    row: int
    column: int
    occupied: np.ndarray
    free: np.ndarray
    own: slice  # its rows, without those that it shares with the strips above and below


@contextlib.contextmanager
def open_image(path: str) -> Iterator[Any]:
    from PIL import Image

    with reading(path, LARGEST_IMAGE) as file, warnings.catch_warnings(), contextlib.ExitStack() as resources:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = resources.enter_context(Image.open(file))
            if image.width * image.height > MOST_CELLS:
                raise Image.DecompressionBombError
        except Image.DecompressionBombError:
            raise InputError(f"{path} has over {MOST_CELLS:,} cells, the limit; crop it or use larger cells") from None
        try:
            yield image
        except InputError:
            raise
        except (ValueError, SyntaxError) as error:
            raise InputError(f"cannot read the image {path}: {error}; copy or export it again") from None


def _shades(image: Any, rows: range, columns: range) -> np.ndarray:
    """From 0 to 255, bottom row first. What is transparent is unknown."""
    part = image.crop((columns.start, image.height - rows.stop, columns.stop, image.height - rows.start))
    if part.mode == "L":
        return np.asarray(part)[::-1]
    if part.mode.startswith("I"):
        return (np.asarray(part)[::-1] >> 8).astype(np.uint8)
    pixels = np.asarray(part.convert("RGBA"))[::-1]
    return np.where(pixels[..., 3] < 255, UNKNOWN_SHADE, pixels[..., :3].sum(2, np.uint16) // 3).astype(np.uint8)


def strips(image: Any, meaning: Meaning) -> Iterator[Strip]:
    width, height = image.size
    step, known = max(_STRIP_CELLS // width, _FEWEST_ROWS), meaning.occupied | meaning.free
    parts, used = [], np.zeros(256, bool)
    for first in range(0, height, step):
        rows = range(max(first - REACH, 0), min(first + step + REACH, height))
        shades = _shades(image, rows, range(width))
        least = shades.min(axis=0)
        drawn = np.flatnonzero((least != shades.max(axis=0)) | known[least])
        if len(drawn):
            columns = range(max(drawn[0] - REACH, 0), min(drawn[-1] + 1 + REACH, width))
            parts.append((rows, columns, slice(first - rows.start, first - rows.start + step)))
            used[shades[:, drawn[0] : drawn[-1] + 1]] = True
    for rows, columns, own in parts:
        shades = _shades(image, rows, columns)
        occupied, free = meaning.occupied[shades], meaning.free[shades]
        if meaning.darkness is not None and used.sum() >= FEWEST_SHADES:
            sharpen(meaning.darkness[shades], occupied, free)
        yield Strip(rows.start, columns.start, occupied, free, own)
