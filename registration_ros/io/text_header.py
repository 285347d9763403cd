"""Which columns of a text cloud are x, y and z, by its header."""

from __future__ import annotations

import csv
import re
from typing import NamedTuple

from registration_ros.errors import InputError
from registration_ros.io.units import Unit, metres_in

_AXES = (("x", "easting", "east"), ("y", "northing", "north"), ("z", "elevation", "height"))
_REMARK = "\1"  # ties what stood in brackets to its name, whatever the separator
_BRACKETS = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]")
_TWO_WORDS = re.compile(r"\b(point|pt|station|return|gps|scan) (id|no|nr|number|name|time|index|angle)\b", re.I)
_NAME = re.compile(
    r"(?:(?:pos|position|point|points|coord|coordinate)[._ :]?)?([a-z]+)(?:[._ -]?coord\w*)?(?:[._ /]+(.+))?"
)


class Header(NamedTuple):
    names: list[str]  # the words, where they are separated by spaces
    axes: list[int]  # of x, y and z among them
    unit: Unit | None
    spaced: bool  # so a name of two words counts twice


def _axis(name: str) -> tuple[str, float | None]:
    """The plain name, and its unit. Any remark in brackets is allowed, but after _ only a unit."""
    plain, _, remark = name.lower().strip().partition(_REMARK)
    found = _NAME.fullmatch(plain)
    if not found or (found[2] and not metres_in(found[2])):
        return "", None
    return found[1], metres_in(found[2] or remark)


def headers_in(line: str) -> list[Header]:
    """Each way to split the line that names all three axes."""
    line = _BRACKETS.sub(lambda found: _REMARK + re.sub(r"[\s,;]+", "_", found[1]), line.lstrip("#/% ")).rstrip("\r\n ")
    splits = [(next(csv.reader([line], delimiter=mark, skipinitialspace=True), []), mark == " ") for mark in ",;\t| "]
    splits.insert(-1, (re.split(r"\s{2,}|\t", line.strip()), False))
    headers = []
    for cells, spaced in [*splits, (_TWO_WORDS.sub(r"\1_\2", line).split(), True), (re.split(r"[\s,;]+", line), True)]:
        names, units = zip(*(_axis(cell) for cell in cells or [""]), strict=True)
        found = [[names.index(name) for name in axis if name in names] for axis in _AXES]
        if all(found):
            axes = [places[0] for places in found]
            stated = [unit for k in axes if (unit := units[k])]  # `x y z (mm)` holds for all three
            unit = Unit(*(units[k] or stated[0] for k in axes)) if stated else None
            headers.append(Header(cells, axes, unit, spaced))
    return headers


def columns_of(header: Header, width: int) -> tuple[list[int], int | None]:
    """The places of x, y and z in rows of `width` cells, and the most cells that a row may have."""
    names, axes, _, spaced = header
    before, after = min(axes), len(names) - 1 - max(axes)
    span = len(names) - before - after
    if width > len(names):
        if before:
            raise InputError(f"{width} cells stand under {len(names)} names; name each column, with no space in a cell")
        return axes, None
    if width == len(names) or not spaced:
        return axes, None if spaced and after else len(names)
    # Either some names have several words, or the last cells are empty.
    fits = [count for count in range(min(before, 1), before + 1) if 0 <= width - span - count <= after]
    if len(fits) != 1 or (span > 3 and len(names) - width > after):
        raise InputError(f"{width} cells stand under {len(names)} words; write each column's name as one word")
    return [k - before + fits[0] for k in axes], None if after else width
