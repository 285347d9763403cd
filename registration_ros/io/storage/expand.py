"""Decompression with a bound on memory, since a few kilobytes can stand for gigabytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from registration_ros.errors import InputError
from registration_ros.io.wire import Raw

_STEP = 1 << 25  # bytes; above nearly every real message and chunk, which are therefore unpacked only once


class TooLarge(InputError):
    pass


def expand(decompressor: Callable[[], Any], packed: Raw, limit: int) -> tuple[bytes, bool]:
    """The content, and whether it is whole. Its size is found in small steps, and refused if over `limit`."""
    stream = decompressor()
    first = stream.decompress(packed, _STEP)
    size, step = len(first), first
    while step and not stream.eof:
        step = stream.decompress(b"", _STEP)
        size += len(step)
        if size > limit:
            raise TooLarge(f"a record unpacks to over {limit:,} bytes, which is the limit")
    return first if size == len(first) else decompressor().decompress(packed, size), stream.eof
