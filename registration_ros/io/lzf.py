"""The compression of PCD files. Open3D has it too, but a vehicle does without it, and it hides damage."""

from __future__ import annotations

import numpy as np

from registration_ros.jit import kernel

GREATEST_RATIO = 88  # three bytes can stand for 264


@kernel
def _expand(packed: np.ndarray, plain: np.ndarray) -> bool:
    at, done = np.int64(0), np.int64(0)
    while at + 1 < len(packed):
        control = np.int64(packed[at])
        at += 1
        if control < 32:
            length = control + 1
            if at + length > len(packed) or done + length > len(plain):
                return False
            for k in range(length):
                plain[done + k] = packed[at + k]
            at += length
        else:
            length = (control >> 5) + 2
            if length == 9:
                length += np.int64(packed[at])
                at += 1
            if at == len(packed):
                return False
            back = ((control & 31) << 8) + np.int64(packed[at]) + 1
            at += 1
            if back > done or done + length > len(plain):
                return False
            for k in range(done, done + length):
                plain[k] = plain[k - back]
        done += length
    return bool(done == len(plain))


def decompress(packed: bytes, size: int) -> np.ndarray:
    """Raises ValueError unless `packed` stands for exactly `size` bytes."""
    if size <= GREATEST_RATIO * len(packed):
        plain = np.empty(size, np.uint8)
        if _expand(np.frombuffer(packed, np.uint8), plain):
            return plain
    raise ValueError("its compressed data is cut short or damaged")


def warm_up_lzf() -> None:
    decompress(b"\0a", 1)
