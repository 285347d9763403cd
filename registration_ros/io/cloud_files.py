"""Point cloud files, to and from N x 3 float64."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from registration_ros.errors import InputError, line_for
from registration_ros.io import cloud_formats
from registration_ros.io.atomic import atomic_write
from registration_ros.io.reading import reading
from registration_ros.io.text_table import rows_at_a_glance
from registration_ros.io.units import Unit

MOST_POINTS = 100_000_000
LARGEST_FILE = 16 << 30
READERS = {
    ".pcd": cloud_formats.pcd,
    ".ply": cloud_formats.ply,
    ".las": cloud_formats.las,
    ".laz": cloud_formats.las,
    ".e57": cloud_formats.e57,
    **dict.fromkeys((".xyz", ".xyzn", ".xyzrgb", ".csv", ".tsv", ".txt", ".pts", ".asc"), cloud_formats.text),
}
_FLOAT32_REACH = 8192.0  # below this, float32 rounds by a quarter of a millimetre at most
_PCD_HEADER = """# .PCD v0.7 - Point Cloud Data file format
VERSION 0.7
FIELDS x y z
SIZE {size} {size} {size}
TYPE F F F
COUNT 1 1 1
WIDTH {count}
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS {count}
DATA binary
"""
_PLY_HEADER = """ply
format binary_little_endian 1.0
element vertex {count}
property {kind} x
property {kind} y
property {kind} z
end_header
"""


class CloudFile(NamedTuple):
    points: np.ndarray  # the finite ones
    stored: int
    fields: tuple[str, ...]


def _gather(source: cloud_formats.Source) -> np.ndarray:
    points, kept, seen = np.empty((source.claimed, 3)), 0, 0  # pages that are never filled cost no memory
    for columns in source.batches:
        finite = np.isfinite(columns[0]) & np.isfinite(columns[1]) & np.isfinite(columns[2])
        count = int(np.count_nonzero(finite))
        for axis, column in enumerate(columns):
            points[kept : kept + count, axis] = column if count == len(column) else column[finite]
        kept, seen = kept + count, seen + len(finite)
    if seen < source.claimed:
        raise ValueError(f"it is cut short, with {seen:,} of its {source.claimed:,} points")
    return points[:kept]


def _warn_if_rounded(path: str | Path, points: np.ndarray) -> None:
    some = np.abs(points[:: len(points) // 1000 + 1])
    large = some[(some > 8 * _FLOAT32_REACH) & (some < 1e30)]
    if len(large) > 10 and np.array_equal(large, large.astype(np.float32)):
        logging.getLogger("registration_ros").warning(
            "%s has lost precision: float32 has rounded its large coordinates to steps of %.2g m; "
            "export it again as float64 or LAS, or about a local origin",
            path,
            np.spacing(np.float32(large.max())),
        )


def refuse_too_many(path: str | Path, count: int) -> None:
    if not 0 <= count <= MOST_POINTS:
        raise InputError(f"{path} claims {count:,} points and the limit is {MOST_POINTS:,}; thin or crop it")


@contextlib.contextmanager
def _opened(path: str | Path) -> Iterator[tuple[Path, BinaryIO]]:
    with reading(path, LARGEST_FILE) as found, found.open("rb") as file:
        suffix = found.suffix.lower()
        if suffix not in READERS:
            raise InputError(f"{path} is not named as a cloud file; use one of {' '.join(READERS)}")
        try:
            yield found, file
        except Exception as error:  # each library has errors of its own for a damaged file
            if line_for(error):
                raise
            cause = f"no valid {error} in its header" if isinstance(error, KeyError) else str(error).partition("\n")[0]
            raise InputError(f"cannot read {path} as {suffix[1:].upper()}: {cause}; copy or export it again") from None


def claimed_points(path: str | Path) -> int:
    """By the header, so that a file past the limit is refused at once. 0 for a small text file."""
    with _opened(path) as (found, file):
        read = READERS[found.suffix.lower()]
        source = None if read is cloud_formats.text else read(found, file)
        count = source.claimed if source else rows_at_a_glance(found, MOST_POINTS)
        refuse_too_many(path, count)
        if source and source.least_bytes > found.stat().st_size:
            raise ValueError(f"it is cut short, far below its {count:,} points")
    return count


def read_cloud_and_unit(path: str | Path, may_be_empty: bool = False) -> tuple[CloudFile, Unit | None]:
    """The unit is the one that the file states, if any. The points are not converted."""
    claimed_points(path)
    with _opened(path) as (found, file):
        source = READERS[found.suffix.lower()](found, file)
        points = _gather(source)
    if not (len(points) or may_be_empty):
        raise InputError(f"{path} holds no finite points; export it again")
    _warn_if_rounded(path, points)
    return CloudFile(points, source.claimed, tuple(source.fields)), source.unit


def read_cloud_file(path: str | Path) -> CloudFile:
    return read_cloud_and_unit(path)[0]


def read_cloud(path: str | Path) -> np.ndarray:
    """The finite points of a PCD, PLY, LAS, LAZ, E57 or text file."""
    return read_cloud_file(path).points


def write_cloud(path: str | Path, points: np.ndarray) -> None:
    """As PCD, PLY or XYZ. In float32, which every viewer reads, unless that would cost a millimetre."""
    suffix, points = Path(path).suffix.lower(), np.asarray(points)
    if suffix not in (".pcd", ".ply", ".xyz"):
        raise InputError(f"cannot write {path}; end its name with .pcd, .ply or .xyz")
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"points have shape {points.shape}; give N x 3")
    reach = max(np.fmax.reduce(points, None, initial=0), -np.fmin.reduce(points, None, initial=0))
    size, kind = (4, "float") if reach < _FLOAT32_REACH else (8, "double")
    with atomic_write(path) as file:
        if suffix == ".xyz":
            np.savetxt(file, points, "%.6f")
        else:
            header = _PCD_HEADER if suffix == ".pcd" else _PLY_HEADER
            file.write(header.format(size=size, kind=kind, count=len(points)).encode())
            file.write(np.ascontiguousarray(points, f"<f{size}").ravel().data)
