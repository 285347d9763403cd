"""Arrays too large to keep in memory. They lie in files, and the process holds only the pages that it lately used.

Kernels take them like any other array. A page that was let go comes back by itself when it is next read.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from numpy.typing import DTypeLike

LARGE = 64 << 20  # bytes: a smaller array stays in memory, and the larger ones together hold about as much
RUN = 1 << 18  # rows that a pass takes at a time

Place = TypeVar("Place")


class _Mappings:
    """Of the whole process, since that is what memory is counted by."""

    def __init__(self) -> None:
        self._all: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._others = 0  # resident bytes of other files, such as libraries

    def array(self, file: BinaryIO, offset: int, shape: tuple[int, ...], dtype: DTypeLike, access: int) -> np.ndarray:
        before = offset % mmap.ALLOCATIONGRANULARITY
        length = before + math.prod(shape) * np.dtype(dtype).itemsize
        mapping = mmap.mmap(file.fileno(), length, access=access, offset=offset - before)
        with self._lock:
            self._all.add(mapping)
        return np.frombuffer(mapping, dtype, offset=before).reshape(shape)

    def trim(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # with no /proc, or with locked memory, the pages stay
            if self._all and _resident() > self._others + LARGE:
                for mapping in self._all:
                    mapping.madvise(mmap.MADV_DONTNEED)
                self._others = _resident()


_mappings = _Mappings()


def _resident() -> int:
    """Bytes of files that the process holds."""
    return int(Path("/proc/self/statm").read_bytes().split()[2]) * mmap.PAGESIZE


def trim() -> None:
    """Lets go of the large arrays' pages, if many have gathered. Call it when the work moves on to another place."""
    _mappings.trim()


def mapped(file: BinaryIO, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """For reading only, and valid after the file is closed or deleted.

    It is marked writable, or else each kernel would be compiled a second time. Nothing reaches the file.
    """
    return _mappings.array(file, offset, shape, dtype, mmap.ACCESS_COPY)


def zeros(shape: tuple[int, ...], dtype: DTypeLike, folder: Path | None) -> np.ndarray:
    """In a nameless file, if it is large and the folder has room. Otherwise in memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if folder and size > LARGE and hasattr(os, "posix_fallocate"):
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as file:
                os.posix_fallocate(file.fileno(), 0, size)  # a disk that filled later would end the process
                return _mappings.array(file, 0, shape, dtype, mmap.ACCESS_WRITE)
    return np.zeros(shape, dtype)


def visiting(places: Iterable[Place]) -> Iterator[Place]:
    """The same items, with a `trim` between them."""
    for number, place in enumerate(places):
        if number:
            trim()
        yield place


def runs(stop: int, start: int = 0, step: int = 1) -> Iterator[slice]:
    """The slices of a pass over an array."""
    length = max(RUN // step, 1) * step
    return visiting(slice(first, min(first + length, stop), step) for first in range(start, stop, length))


def every(rows: np.ndarray, step: int) -> np.ndarray:
    """A copy of rows[::step]."""
    some = np.empty_like(rows[::step], order="C")
    for run in runs(len(rows), step=step):
        some[run.start // step : math.ceil(run.stop / step)] = rows[run]
    return some
