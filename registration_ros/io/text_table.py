"""Rows of numbers as people and spreadsheets write them: any usual separator, titles, a header, decimal commas."""

from __future__ import annotations

import array
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.reading import reading

_LARGEST = 4 << 30
_HEAD = 1000  # lines in which the numbers must start
_AXES = (("x", "easting", "east"), ("y", "northing", "north"), ("z", "elevation", "height"))
_COMMENT = re.compile(r"(^|\s)#(?![A-Z/0]+[!?]|N/A).*")  # but not a spreadsheet's #DIV/0!
_PLAIN = str.maketrans({"\u2212": "-", "\xa0": " ", "[": " ", "]": " "})


def _plain(line: str) -> str:
    if not line.isascii() or "[" in line or "]" in line:
        line = line.translate(_PLAIN)
    if "#" in line:
        line = _COMMENT.sub("", line)
    return line.rstrip(";\n ")


def _cells(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        return (line.replace('"', " ").split() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _split(line: str) -> tuple[str, list[str]]:
    """The separator that yields the most numbers, with the cells."""
    separators = ";" if ";" in line else "\t |,"
    options = [(separator, next(_cells([line], separator), [])) for separator in separators]
    # "1,5 2,5 3,5" has more numbers between spaces than between commas. "1, 2, 3" has as many, and keeps its commas.
    return max(options, key=lambda option: (sum(map(_is_number, option[1])), {",": 2, " ": 1}.get(option[0], 0)))


def _xyz_columns(path: Path, above: list[str], separator: str, width: int) -> list[int]:
    for line in reversed(above):
        line = re.sub(r"\(.*?\)|\[.*?\]", "", line.lower()).lstrip("#/% ").rstrip()
        for cells in (next(_cells([line], separator), []), re.split(r"[\s,;]+", line)):
            names = [re.sub(r"^(pos|position|point|points)[._ :]|[._ ]m$", "", cell.strip()) for cell in cells]
            found = [[names.index(name) for name in axis if name in names] for axis in _AXES]
            if all(found) and separator == "," and len(names) < width:
                raise InputError(f"{path}: {width} cells under {len(names)} names; write decimals with a point")
            if all(found) and len(names) <= width:
                return [columns[0] for columns in found]
    header = next((line for line in reversed(above) if line.strip()), "#")
    if width > 3 and not header.startswith("#") and sum(map(bool, next(_cells([header], separator)))) == width:
        raise InputError(f"{path}: the header {header.strip()[:60]!r} does not say which is x, y and z; name them so")
    return [0, 1, 2]


def _read(path: Path, xyz: bool) -> np.ndarray:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = list(itertools.islice(file, _HEAD))
        for first, line in enumerate(head):  # noqa: B007
            separator, cells = _split(_plain(line))
            numbers = sum(map(_is_number, cells))
            if numbers >= 2 and (numbers >= 3 or _is_number(cells[0])):
                break
        else:
            raise InputError(f"{path} holds no rows of numbers; save it as UTF-8 text, with one row to a line")
        if not xyz:
            columns = list(range(sum(bool(cell.strip()) for cell in cells)))
        else:
            columns = _xyz_columns(path, head[:first], separator, len(cells))
        # Where any number has a point, a comma might group thousands, and is refused.
        commas = not any("." in cell and _is_number(cell) for row in _cells(head[first:], separator) for cell in row)
        lines = map(_plain, itertools.chain(head[first:], file))
        values = array.array("d")
        for number, cells in enumerate(_cells(lines, separator), first + 1):
            try:
                values.extend([float(cells[k].replace(",", ".") if commas else cells[k]) for k in columns])
                if not xyz and "".join(cells[len(columns) :]).strip():
                    raise ValueError
            except (ValueError, IndexError):
                if "".join(cells).strip():
                    raise InputError(
                        f"{path} line {number}: {separator.join(cells)[:60]!r} must have {len(columns)} numbers, "
                        "separated as in the first row and with no thousands marks; mend or remove it"
                    ) from None
    return np.frombuffer(values).reshape(-1, len(columns))


def read_numbers(path: str | Path, xyz: bool = False) -> np.ndarray:
    """Every column; or with `xyz` the columns that the header names so, or else the first three."""
    with reading(path, _LARGEST) as file:
        try:
            return _read(file, xyz)
        except csv.Error as error:
            raise InputError(f"{path} is not a table of numbers ({error}); check that it is the right file") from None
