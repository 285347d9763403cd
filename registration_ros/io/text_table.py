"""Rows of numbers as people and spreadsheets write them: any usual separator, titles, a header, decimal commas.

numpy.loadtxt takes none of the last three, and pandas fills a short row with NaN where it should be refused.
"""

from __future__ import annotations

import array
import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.reading import reading
from registration_ros.io.text_header import Header, columns_of, headers_in
from registration_ros.io.units import Unit, metres_in, stated_unit

SUMMARY = re.compile(r"(grand |sub)?(total|sum|mean|average)s?:?", re.IGNORECASE)  # a spreadsheet's last row
_LARGEST = 4 << 30
_LONGEST_LINE = 1 << 16
_HEAD = 1000  # lines in which the numbers must start
_COMMENT = re.compile(r"(^|\s)#(?![A-Z/0]+[!?]|N/A).*")  # but not a spreadsheet's #DIV/0!
_PLAIN = str.maketrans({"\u2212": "-", "\xa0": " ", "[": " ", "]": " "})


class _Row(NamedTuple):
    separator: str
    cells: list[str]
    numbers: int  # how many of the cells are

    @property
    def width(self) -> int:
        return max((k + 1 for k, cell in enumerate(self.cells) if cell.strip()), default=0)

    @property
    def starts_numbers(self) -> bool:
        return self.numbers >= 2 and _is_number(self.cells[0])


class _Layout(NamedTuple):
    first: int  # the line where the rows start, from 0
    columns: list[int]
    most_cells: int | None  # in a row; a further one would have shifted the others
    unit: Unit | None = None


def plain(line: str) -> str:
    if not line.isascii() or "[" in line or "]" in line:
        line = line.translate(_PLAIN)
    if "#" in line:
        line = _COMMENT.sub("", line)
    return line.rstrip(";\n ")


def cells_of(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        return (line.replace('"', " ").split() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _split(line: str, marks: str = "") -> _Row:
    """By the separator that yields the most numbers. One of `marks`, which the header uses, goes before spaces."""
    line = plain(line)
    separators = [mark for mark in ";\t|," if mark in marks and mark in line][:1] or (";" if ";" in line else "\t |,")
    options = [(separator, next(cells_of([line], separator), [])) for separator in separators]
    rows = [_Row(separator, cells, sum(map(_is_number, cells))) for separator, cells in options]
    # "1,5 2,5 3,5" has more numbers between spaces than between commas. "1, 2, 3" has as many, and keeps its commas.
    return max(rows, key=lambda row: (row.numbers, {",": 2, " ": 1}.get(row.separator, 0)))


def _first_row(rows: list[_Row]) -> int:
    first = next((k for k, row in enumerate(rows) if row.starts_numbers), len(rows))
    for k, row in enumerate(rows[:first]):
        decimals = sum(_is_number(cell) and not cell.strip().isdigit() for cell in row.cells)
        if row.numbers >= 3 and decimals and (first == len(rows) or row.width == rows[first].width):
            raise InputError(f"line {k + 1} starts with no number; add a header that names the columns, or mend it")
    if first == len(rows):
        raise InputError("it holds no rows of numbers; save it as UTF-8 text, with one row to a line")
    return first


def _all_columns(head: list[str], rows: list[_Row]) -> _Layout:
    first = _first_row(rows)
    return _Layout(first, list(range(rows[first].width)), rows[first].width)


def _find_header(head: list[str], rows: list[_Row]) -> tuple[int, list[Header]] | None:
    """The last line that names the axes before the numbers start. A date may stand above it."""
    found, numeric = None, 0
    for k, (line, row) in enumerate(zip(head, rows, strict=True)):
        if (found and row.numbers >= 3) or numeric > 2:
            break
        if (row.width or not numeric) and (headers := headers_in(line)):
            found = k, headers
        numeric += row.numbers >= 3 and row.starts_numbers
    return found


def _xyz_columns(head: list[str], rows: list[_Row]) -> _Layout:
    if not (found := _find_header(head, rows)):
        return _unnamed_columns(head, rows)
    above, headers = found
    below = range(above + 1, len(rows))
    first = next((k for k in below if rows[k].numbers >= 3 or rows[k].starts_numbers), None)
    if first is None:
        raise InputError("it holds no rows of numbers under its header; export it again")
    row = rows[first] = _split(head[first], head[above].replace(",", ""))
    header = next((header for header in headers if len(header.names) == row.width), headers[0])
    if row.separator == "," and len(header.names) < row.width:
        raise InputError(f"{row.width} cells stand under {len(header.names)} names; write decimals with a point")
    columns, most_cells = columns_of(header, row.width)
    _refuse_row_numbers(rows[first:], row.width > len(header.names))
    # A row that is damaged must not pass for a row of units.
    first = next(k for k in below if k == first or (rows[k].numbers and len(rows[k].cells) > 2))
    units = [unit for line in head[above + 1 : first] if (unit := _unit_row(line, row.separator, columns))]
    return _Layout(first, columns, most_cells, header.unit or next(iter(units), None) or stated_unit(head[:first]))


def _unit_row(line: str, separator: str, columns: list[int]) -> Unit | None:
    cells = next(cells_of([plain(line)], separator), [])
    units = [unit for k in columns if k < len(cells) and (unit := metres_in(cells[k].strip("() ")))]
    return Unit(*units) if len(units) == 3 else None


def _unnamed_columns(head: list[str], rows: list[_Row]) -> _Layout:
    first = _first_row(rows)
    row, title = rows[first], next((line for line in reversed(head[:first]) if line.strip()), "#")
    names = next(cells_of([plain(title)], row.separator), [])
    if 3 < row.width == sum(map(bool, names)) and sum(map(_is_number, names)) < 2:
        raise InputError(f"the header {title.strip()[:60]!r} does not say which is x, y and z; name them so")
    _refuse_row_numbers(rows[first:], row.numbers > 3)
    return _Layout(first, [0, 1, 2], None, stated_unit(head[:first]))


def _refuse_row_numbers(rows: list[_Row], unnamed: bool) -> None:
    """Surveyors' lists and R's tables start each row with its number. In a raster, y would stand still instead."""
    starts = [row.cells[:2] for row in rows if row.width > 3]
    if not unnamed or len(starts) < 4 or not all(_count(start[:1]) is not None for start in starts):
        return
    if all(int(a[0]) + 1 == int(b[0]) for a, b in itertools.pairwise(starts)) and starts[0][1] != starts[1][1]:
        raise InputError("its first column counts the rows; add a header that names each column, such as id x y z")


def rows_at_a_glance(path: Path, most: int) -> int:
    """What a PTS file claims, or the lines of a file that could have over `most`, counted without parsing."""
    with path.open("rb") as file:
        claimed = _count([file.readline(99).decode("utf-8-sig", "replace")]) if path.suffix.lower() == ".pts" else 0
        if (claimed or 0) > most or path.stat().st_size <= len("0 0 0\n") * most:
            return claimed or 0
        blocks = iter(functools.partial(file.read, 1 << 22), b"")
        return sum(int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) for block in blocks)


def _count(cells: list[str]) -> int | None:
    """The line that starts each scan of a PTS file."""
    return int(cells[0]) if len(cells) == 1 and re.fullmatch(r"\s*\d{1,18}\s*", cells[0]) else None


def _read(path: Path, xyz: bool) -> tuple[np.ndarray, Unit | None]:
    counted = xyz and path.suffix.lower() == ".pts"
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = iter(functools.partial(file.readline, _LONGEST_LINE), "")
        head = list(itertools.islice(lines, _HEAD))
        if max(map(len, head), default=0) == _LONGEST_LINE:
            raise InputError(f"it has a line of over {_LONGEST_LINE:,} characters; save it as text, one row to a line")
        rows = [_split(line) for line in head]
        first, columns, most_cells, unit = (_xyz_columns if xyz else _all_columns)(head, rows)
        counts = [count for row in rows[:first] if counted and (count := _count(row.cells))]
        claimed, separator = sum(counts[-1:]), next(row for row in rows[first:] if row.numbers >= 2).separator
        # Where any coordinate has a point, a comma might group thousands, and is refused.
        some = (cells[k] for cells in cells_of(map(plain, head[first:]), separator) for k in columns if k < len(cells))
        commas = not any("." in cell for cell in some)
        values, labelled = array.array("d"), 0 not in columns
        for number, cells in enumerate(
            cells_of(map(plain, itertools.chain(head[first:], lines)), separator), first + 1
        ):
            if labelled and cells and SUMMARY.fullmatch(cells[0]):
                continue
            try:
                if most_cells and len(cells) > most_cells and "".join(cells[most_cells:]).strip():
                    raise ValueError
                values.extend([float(cells[k].replace(",", ".") if commas else cells[k]) for k in columns])
            except (ValueError, IndexError):
                if counted and (count := _count(cells)) is not None:
                    claimed += count
                elif "".join(cells).strip():
                    raise InputError(
                        f"line {number}: {separator.join(cells)[:60]!r} must have {len(columns)} numbers, "
                        "placed and separated as in the first row and with no thousands marks; mend or remove it"
                    ) from None
    table = np.frombuffer(values).reshape(-1, len(columns))
    if len(table) < claimed:
        raise InputError(f"it is cut short, with {len(table):,} of its {claimed:,} points; copy or export it again")
    return table, unit


@contextlib.contextmanager
def _table(path: str | Path) -> Iterator[Path]:
    with reading(path, _LARGEST) as file:
        try:
            yield file
        except csv.Error as error:
            raise InputError(f"{path} is not a table of numbers ({error}); check that it is the right file") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def read_numbers(path: str | Path) -> np.ndarray:
    """Every column."""
    with _table(path) as file:
        return _read(file, xyz=False)[0]


def read_points(path: str | Path) -> tuple[np.ndarray, Unit | None]:
    """The columns that the header names x, y and z, or else the first three; and their unit, if it is stated."""
    with _table(path) as file:
        return _read(file, xyz=True)
