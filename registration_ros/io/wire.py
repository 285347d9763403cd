"""Serialized messages (CDR or ROS 1) read in place.

A topic's messages differ in their numbers, but hardly ever in their names and counts. So the first is walked field by
field, which yields a `struct` format, and each later one costs one `unpack_from` and one comparison.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from registration_ros.errors import InputError

Raw = bytes | memoryview
Meaning = TypeVar("Meaning")

_LONGEST_NAME = 4096
_MOST_SHAPES = 256


class Walk:
    """Steps through one message, and notes the format of what it passes."""

    def __init__(self, raw: Raw, ros1: bool) -> None:
        self.raw, self.ros1 = raw, ros1
        self.format, self.size = "<", 0
        self.values = 0  # how many the format unpacks
        self.fixed: list[int] = []  # those that a message must share to have this shape
        if not ros1:
            kind = self.constant("2s")
            if kind not in (b"\0\0", b"\0\1"):
                raise InputError("it is not in plain CDR")
            self.format, self.size = ("<" if kind[1] else ">") + "2s2x", 4

    def numbers(self, code: str, count: int = 1) -> int:
        """Passes numbers that vary, and gives the index of the first among the unpacked values."""
        size = struct.calcsize("<" + code)
        gap = 0 if self.ros1 or code.endswith("s") else (4 - self.size) % size
        self.format += f"{gap}x" + code * count
        self.size += gap + size * count
        self.values += count
        return self.values - count

    def constant(self, code: str) -> Any:
        self.fixed.append(self.numbers(code))
        return struct.unpack_from(self.format[0] + code, self.raw, self.size - struct.calcsize("<" + code))[0]

    def count(self, most: int) -> int:
        claimed: int = self.constant("I")
        if claimed > most:
            raise InputError(f"it claims a length of {claimed} where the limit is {most}")
        return claimed

    def text(self) -> str:
        return str(self.constant(f"{self.count(_LONGEST_NAME)}s"), "utf-8", "replace").rstrip("\0")

    def stamp(self) -> int:
        """Passes the start of a header, and gives the index of the seconds. The nanoseconds follow."""
        if self.ros1:
            self.numbers("I")
        seconds = self.numbers("I" if self.ros1 else "i")
        self.numbers("I")
        return seconds


class Shapes(Generic[Meaning]):
    """The shapes that one message type has come in, each with what `walk` made of its names."""

    def __init__(self, name: str, walk: Callable[[Walk], Meaning]) -> None:
        self._name, self._walk = name, walk
        self._known: dict[int, tuple[tuple[Any, ...], ...]] = {}

    def read(self, raw: Raw, ros1: bool, key: int = 0) -> tuple[tuple[Any, ...], Meaning]:
        """`key` is any cheap number that tells shapes apart."""
        key += key + ros1
        try:
            known = self._known.get(key, ())
            for size, unpack, fixed, expected, meaning in known:
                if size <= len(raw):
                    values = unpack(raw)
                    if fixed(values) == expected:
                        return values, meaning
            walk = Walk(raw, ros1)
            meaning = self._walk(walk)
            unpack, fixed = struct.Struct(walk.format).unpack_from, operator.itemgetter(*walk.fixed)
            values = unpack(raw)
        except struct.error:
            raise InputError(f"{self._name} message is cut short; check the topic's type and its publisher") from None
        except InputError as error:
            raise InputError(f"{self._name} message cannot be used: {error}; check its publisher") from None
        if len(self._known) >= _MOST_SHAPES:
            self._known.clear()
        self._known[key] = ((walk.size, unpack, fixed, fixed(values), meaning), *known[:15])
        return values, meaning
