"""The table that `edit --align` takes, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import math
import re
from pathlib import Path

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.reading import SMALL_FILE, reading
from registration_ros.io.text_table import SUMMARY, cells_of, plain
from registration_ros.io.units import metres_in
from registration_ros.mapping.editing.survey import SurveyPoints

_MOST_POINTS = 2000
_COLUMNS = ("map_x", "map_y", "map_z", "x", "y", "z")
_KEYS = [name.replace("_", "") for name in _COLUMNS]
_NEEDED = {"mapx", "mapy", "x", "y"}
_SAME = {
    "xmap": "mapx",
    "ymap": "mapy",
    "zmap": "mapz",
    "easting": "x",
    "northing": "y",
    "elevation": "z",
    "height": "z",
}
_UNIT = re.compile(r"[(\[]\s*(\w+)\s*[)\]]\s*$|[_ ](m|[cm]m|ft)\s*$")
_NO_HEIGHT = ("", "-", "n/a", "na", "nan")


def _key(cell: str) -> str:
    name = re.sub(r"[\W_]", "", _UNIT.sub("", cell.lower()))
    return _SAME.get(name, name)


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Its line's number, its separator and its cells."""
    for number, line in enumerate(lines, 1):
        for separator in ",;\t| ":
            cells = next(cells_of([line.lstrip("# ")], separator), [])
            keys = [_key(cell) for cell in cells]
            if set(keys) >= _NEEDED:
                if twice := [name for name, key in zip(_COLUMNS, _KEYS, strict=True) if keys.count(key) > 1]:
                    raise InputError(f"{path} line {number}: two columns stand for {twice[0]}; rename or remove one")
                return number, separator, cells
    raise InputError(f"{path} has no header that names map_x, map_y, x and y; add one, and save it as UTF-8 CSV")


def _unit(path: Path, cell: str) -> float:
    found = _UNIT.search(cell.lower())
    unit = (found[1] or found[2]) if found else "m"
    if not (metres := metres_in(unit)):
        raise InputError(f"{path}: the column {cell!r} has an unknown unit; use m, cm, mm or ft")
    return metres


def _number(cell: str, name: str, commas: bool) -> float:
    if name.endswith("z") and cell.lower() in _NO_HEIGHT:
        return math.nan
    value = float(cell.replace(",", ".") if commas else cell)
    if not abs(value) < 1e12:
        raise ValueError
    return value


def _read(path: Path) -> SurveyPoints:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    first, separator, header = _header(path, lines)
    keys = [_key(cell) for cell in header]
    columns = {name: keys.index(key) for name, key in zip(_COLUMNS, _KEYS, strict=True) if key in keys}
    label = next((k for k, key in enumerate(keys) if key in ("name", "id", "point", "pointid", "label")), None)
    body = ("" if line.startswith("# ") else line.strip("\r") for line in lines[first:])
    rows = [(n, [cell.strip() for cell in row]) for n, row in enumerate(cells_of(body, separator), first + 1)]
    rows = [(n, row + [""] * (len(header) - len(row))) for n, row in rows if [_key(cell) for cell in row] != keys]
    rows = [(n, row) for n, row in rows if any(row[k] for k in columns.values())]
    rows = [(n, row) for n, row in rows if not any(SUMMARY.fullmatch(cell) for cell in row[:1])]
    if not 2 <= len(rows) <= _MOST_POINTS:
        raise InputError(f"{path} has {len(rows):,} rows of points; give from 2 to {_MOST_POINTS:,}")
    # Where any number has a point, a comma might group thousands, and is refused.
    commas = not any("." in row[k] for _, row in rows for k in columns.values())
    values = np.full((len(rows), len(_COLUMNS)), np.nan)
    for (number, row), out in zip(rows, values, strict=True):
        if any(row[len(header) :]):
            raise InputError(f"{path} line {number} has more cells than the header; write decimals with a point")
        for name, k in columns.items():
            unit = _unit(path, header[k])
            try:
                out[_COLUMNS.index(name)] = unit * _number(plain(row[k]), name, commas)
            except ValueError:
                remedy = "give a number with no unit or thousands mark, or remove the row"
                raise InputError(f"{path} line {number}: {name} is {row[k][:30]!r}; {remedy}") from None
    names = [" ".join(("" if label is None else row[label]).split()) or str(k) for k, (_, row) in enumerate(rows, 1)]
    return SurveyPoints(names, values[:, :3], values[:, 3:])


def read_survey_points(path: str | Path) -> SurveyPoints:
    with reading(path, SMALL_FILE) as file:
        try:
            return _read(file)
        except csv.Error as error:
            raise InputError(f"{path} is not a table ({error}); save it as UTF-8 CSV") from None
