"""Named arrays in one file, laid out so that the large ones can be used where they lie.

A line of JSON gives each one's name, type and shape. Their bytes follow, each aligned, and then a CRC-32 of it all.
"""

from __future__ import annotations

import json
import math
import os
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from registration_ros.geometry import pages
from registration_ros.io.atomic import atomic_write

_ALIGNMENT, _CHECKSUM = 64, 4  # bytes
_BLOCK = 1 << 16  # bytes. Linux caches a file in pieces as large as its writes, and a process holds whole pieces


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with atomic_write(path) as file:
        checksum = 0
        for block in _blocks(arrays):
            file.write(block)
            checksum = zlib.crc32(block, checksum)
        file.write(checksum.to_bytes(_CHECKSUM, "little"))


def _blocks(arrays: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    header = json.dumps([(name, array.dtype.str, array.shape) for name, array in arrays.items()]).encode() + b"\n"
    for data in (np.frombuffer(header, np.uint8), *(array.ravel().view(np.uint8) for array in arrays.values())):
        for run in pages.runs(len(data)):
            yield from (data[run][first : first + _BLOCK].tobytes() for first in range(0, len(data[run]), _BLOCK))
        yield bytes(-len(data) % _ALIGNMENT)


def read_arrays(path: Path, held: Collection[str] = ()) -> dict[str, np.ndarray]:
    """Large arrays stay in the file, unless they are named in `held`. Raises ValueError if any byte is damaged."""
    with path.open("rb") as file:
        checksum, size = 0, os.fstat(file.fileno()).st_size - _CHECKSUM
        for first in range(0, size, _BLOCK):
            checksum = zlib.crc32(file.read(min(_BLOCK, size - first)), checksum)
        if file.read() != checksum.to_bytes(_CHECKSUM, "little"):
            raise ValueError(f"{path} is damaged")
        file.seek(0)
        arrays, header = {}, file.readline()
        offset = len(header)
        for name, dtype, shape in json.loads(header):
            offset += -offset % _ALIGNMENT
            if math.prod(shape) * np.dtype(dtype).itemsize > pages.LARGE and name not in held:
                arrays[name] = pages.mapped(file, offset, shape, dtype)
            else:
                file.seek(offset)
                arrays[name] = np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
            offset += arrays[name].nbytes
    return arrays
