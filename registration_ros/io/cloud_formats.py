"""One reader for each cloud format. Each gives the points in batches, and raises ValueError on a damaged file.

PCD and PLY are read here because a vehicle does without Open3D, whose reader also takes 7 to 10 times as long.
"""

from __future__ import annotations

import importlib
import itertools
import struct
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from registration_ros.errors import InputError, line_for
from registration_ros.io.text_table import read_points
from registration_ros.io.units import Unit, las_unit, stated_unit

_BATCH_BYTES = 1 << 24
_BATCH_POINTS = 1 << 18
_LEAST_BYTES = 3  # of a point that is not compressed
_PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}


class Source(NamedTuple):
    claimed: int  # points, by the header
    fields: Sequence[str]
    batches: Iterable[Sequence[np.ndarray]]  # x, y and z; nothing is read until these are asked for
    unit: Unit | None = None  # if the file states it
    least_bytes: int = 0  # that so many points take


class _Column(NamedTuple):
    name: str
    dtype: np.dtype
    repeats: int = 1


def _header(file: BinaryIO, last: str) -> list[list[str]]:
    lines = []
    for _ in range(2000):
        words = file.readline(1 << 16).decode("utf-8-sig", "replace").lower().split()
        if words:
            lines.append(words)
            if words[0] == last:
                return lines
    raise ValueError(f"its header has no {last} line")


def _remarked_unit(header: list[list[str]]) -> Unit | None:
    return stated_unit(" ".join(words) for words in header if words[0].startswith(("#", "comment", "obj_info")))


def _xyz(columns: list[_Column], sizes: Iterable[int]) -> tuple[list[np.dtype], list[int], int]:
    """The types and places of x, y and z in a record whose columns have these sizes, and its whole size."""
    names, places = [column.name for column in columns], [0, *itertools.accumulate(sizes)]
    if not {"x", "y", "z"} <= set(names):
        raise ValueError(f"it needs fields x, y and z, and has {' '.join(names) or 'none'}")
    chosen = [names.index(axis) for axis in "xyz"]
    return [columns[k].dtype for k in chosen], [places[k] for k in chosen], places[-1]


def _binary(file: BinaryIO, columns: list[_Column], count: int) -> Iterator[Sequence[np.ndarray]]:
    formats, offsets, size = _xyz(columns, (column.dtype.itemsize * column.repeats for column in columns))
    record = np.dtype({"names": ["x", "y", "z"], "formats": formats, "offsets": offsets, "itemsize": size})
    batch = max(_BATCH_BYTES // size, 1)
    for done in range(0, count, batch):
        data = file.read(min(batch, count - done) * size)
        rows = np.frombuffer(data, record, len(data) // size)
        if not len(rows):
            return
        yield rows["x"], rows["y"], rows["z"]


def _ascii(file: BinaryIO, columns: list[_Column], count: int) -> Iterator[Sequence[np.ndarray]]:
    places = _xyz(columns, (column.repeats for column in columns))[1]
    lines = itertools.islice(filter(bytes.strip, file), count)
    while batch := list(itertools.islice(lines, _BATCH_POINTS)):
        yield list(np.loadtxt(batch, usecols=places, ndmin=2).T)


def _compressed(file: BinaryIO, columns: list[_Column], count: int) -> Iterator[Sequence[np.ndarray]]:
    from registration_ros.io.lzf import decompress

    packed, size = struct.unpack("<II", file.read(8))
    sizes = [column.dtype.itemsize * column.repeats for column in columns]
    if size != count * sum(sizes):  # PCL leaves padding out
        sizes = [0 if column.name == "_" else width for column, width in zip(columns, sizes, strict=True)]
    formats, offsets, record = _xyz(columns, sizes)
    if size != count * record:
        raise ValueError("its data does not match its header")
    plain = decompress(file.read()[:packed], size)
    yield [np.frombuffer(plain, kind, count, count * offset) for kind, offset in zip(formats, offsets, strict=True)]


def pcd(path: Path, file: BinaryIO) -> Source:
    lines = _header(file, "data")
    header = {words[0]: words[1:] for words in lines}
    names = header["fields"]
    rows = zip(names, header["type"], header["size"], header.get("count", ["1"] * len(names)), strict=True)
    columns = [_Column(name, np.dtype(f"<{kind}{size}"), int(repeats)) for name, kind, size, repeats in rows]
    count = int(header["points"][0]) if "points" in header else int(header["width"][0]) * int(header["height"][0])
    read = {"ascii": _ascii, "binary": _binary, "binary_compressed": _compressed}[header["data"][0]]
    least_bytes = 0 if read is _compressed else _LEAST_BYTES * count
    return Source(count, names, read(file, columns, count), _remarked_unit(lines), least_bytes)


def ply(path: Path, file: BinaryIO) -> Source:
    elements: list[tuple[str, int, list[list[str]]]] = []
    header = _header(file, "end_header")
    for words in header:
        if words[0] == "element":
            elements.append((words[1], int(words[2]), []))
        elif words[0] == "property":
            elements[-1][2].append(words[1:])
    encoding = {words[0]: words[1:] for words in header}["format"][0]
    order: Any = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}[encoding]
    for name, count, properties in elements:
        if name == "vertex" or encoding != "ascii":
            if count and any(words[0] == "list" for words in properties):
                raise ValueError("it has lists before or among its vertices")
            scalars = (words for words in properties if words[0] != "list")
            columns = [_Column(n, np.dtype(_PLY_TYPES.get(kind, kind)).newbyteorder(order)) for kind, n in scalars]
        if name == "vertex":
            read = _ascii if encoding == "ascii" else _binary
            names = [column.name for column in columns]
            return Source(count, names, read(file, columns, count), _remarked_unit(header), _LEAST_BYTES * count)
        if encoding == "ascii":
            next(itertools.islice(file, count, count), None)  # passes that many lines
        else:
            file.seek(count * sum(column.dtype.itemsize for column in columns), 1)
    raise ValueError("it has no vertices")


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(line_for(error) or str(error)) from None


def las(path: Path, file: BinaryIO) -> Source:
    if path.suffix.lower() == ".laz":
        _extra("lazrs")
    reader = _extra("laspy").open(file, closefd=False)
    batches = ([np.asarray(rows[axis]) for axis in "xyz"] for rows in reader.chunk_iterator(_BATCH_POINTS))
    header = reader.header
    unit = las_unit([*header.vlrs, *(header.evlrs or ())])
    return Source(header.point_count, list(header.point_format.dimension_names), batches, unit)


def e57(path: Path, file: BinaryIO) -> Source:
    with _extra("pye57").E57(str(path)) as reader:
        headers = [reader.get_header(k) for k in range(reader.scan_count)]
        counts, fields = [header.point_count for header in headers], headers[0].point_fields

    def batches() -> Iterator[Sequence[np.ndarray]]:
        with _extra("pye57").E57(str(path)) as reader, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for k, count in enumerate(counts):
                scan = reader.read_scan(k, ignore_missing_fields=True)
                yield [scan[f"cartesian{axis}"] for axis in "XYZ"]
                yield [np.full(count - len(scan["cartesianX"]), np.nan)] * 3  # marked invalid, and left out

    return Source(sum(counts), fields, batches(), Unit(1, 1, 1))


def text(path: Path, file: BinaryIO) -> Source:
    rows, unit = read_points(path)
    return Source(len(rows), "xyz", [list(rows.T)], unit)
