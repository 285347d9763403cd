"""Results as Markdown tables, and their places in the page."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

Cell = str | int | float | None


class Table(NamedTuple):
    name: str  # of its place in the page
    caption: str
    rows: list[dict[str, Cell]]  # by column; the first row has them all
    warning: str = ""

    def markdown(self) -> str:
        columns = list(self.rows[0])
        lines = [columns, ["---"] * len(columns), *([_text(row.get(name)) for name in columns] for row in self.rows)]
        heading = _text(f"{self.caption} {self.warning}")
        return f"{heading}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _text(cell: Cell) -> str:
    """Three significant digits, and no exponent. A recording's name stays text."""
    if isinstance(cell, str):
        return re.sub(r"([\\|<>\[\]*`])", r"\\\1", " ".join(cell.split()))
    if cell is None or not math.isfinite(cell):
        return "-"
    if isinstance(cell, int) or cell == 0:
        return f"{cell:,.0f}"
    return f"{cell:,.{max(0, 2 - math.floor(math.log10(abs(cell))))}f}"


def filled(page: str, tables: list[Table]) -> str:
    """The page, with each table between its `<!-- table NAME -->` and the next `<!-- end -->`."""
    for table in tables:
        before, opening, rest = page.partition(f"<!-- table {table.name} -->\n")
        old, closing, after = rest.partition("<!-- end -->")
        if not closing or "<!-- table " in old:
            raise ValueError(f"the page needs the lines <!-- table {table.name} --> and <!-- end -->")
        page = f"{before}{opening}{table.markdown()}\n{closing}{after}"
    return page
