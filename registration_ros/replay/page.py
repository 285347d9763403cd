"""report.html: one page that needs no other file and no network. The verdict comes first."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from registration_ros.io.atomic import write_text
from registration_ros.io.version import version
from registration_ros.replay.page_assets import SCRIPT, STYLE

Figure = dict[str, Any]  # plotly.js's `data` and `layout`, and what our script adds to them
MOST_PLACES = 500  # on one page
_POLICY = "default-src 'none'; img-src data: blob:; script-src 'unsafe-inline'; style-src 'unsafe-inline'"


class Verdict(NamedTuple):
    level: Literal["good", "warning", "bad"]
    headline: str
    reasons: Sequence[str] = ()
    figures: Sequence[tuple[str, str]] = ()  # a value with its unit, and what it is


class Place(NamedTuple):
    """Something worth a look. The plan, the charts and a table can all show it, and a click on one moves the others."""

    label: str  # a few characters, unique on the page
    text: str
    position: Sequence[float] | None = None  # in the map
    seconds: tuple[float, float] | None = None  # from when until when, on the charts' axis
    colour: str = "#c92a2a"


def escaped(value: Any) -> str:
    """Any value as text for the page. Plotly reads tags in its labels, so they need this too."""
    if isinstance(value, Mapping):
        value = [f"{name}: {entry}" for name, entry in value.items()]
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    if isinstance(value, bool):
        value = "yes" if value else "no"
    if isinstance(value, float):
        value = f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return html.escape("" if value is None else str(value), quote=False)


def numbers(values: Any, decimals: int) -> list[float | None]:
    """For a figure. What is not finite breaks a line."""
    values = np.round(np.asarray(values, float), decimals)
    return list(np.where(np.isfinite(values), values, np.array(None)).tolist())


class Page:
    """Parts appear in the order in which they are added. All text stays text."""

    def __init__(self, title: str, verdict: Verdict) -> None:
        self._title = escaped(title)
        self._figures: list[Figure] = []
        figures = "".join(f"<div><b>{escaped(value)}</b>{escaped(label)}</div>" for value, label in verdict.figures)
        self._parts = [
            f"<h1>{self._title}</h1>",
            f'<section class="verdict {verdict.level}"><h2>{escaped(verdict.headline)}</h2>',
            f'<div class="figures">{figures}</div>',
        ]
        self.bullets(verdict.reasons)
        self._parts.append("</section>")

    def section(self, heading: str, text: str = "") -> None:
        self._parts.append(f"<h2>{escaped(heading)}</h2>")
        self.text(text)

    def text(self, text: str) -> None:
        if text:
            self._parts.append(f"<p>{escaped(text)}</p>")

    def code(self, text: str) -> None:
        self._parts.append(f"<pre>{escaped(text)}</pre>")

    def bullets(self, lines: Sequence[str]) -> None:
        if lines:
            self._parts.append(f"<ul>{''.join(f'<li>{escaped(line)}</li>' for line in lines)}</ul>")

    def facts(self, facts: Mapping[str, Any]) -> None:
        """Names and values, without those that are empty."""
        rows = (
            f"<tr><th>{escaped(name.replace('_', ' '))}</th><td>{escaped(value)}</td></tr>"
            for name, value in facts.items()
            if escaped(value)
        )
        self._parts.append(f"<table>{''.join(rows)}</table>")

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[Any]], places: Sequence[Place] = ()) -> None:
        """With `places`, one for each row, the rows begin with their labels and lead to the figures."""
        lines = ["".join(f"<td>{escaped(cell)}</td>" for cell in row) for row in rows]
        if places:
            columns, labels = ["", *columns], [html.escape(place.label) for place in places[:MOST_PLACES]]
            lines = [
                f'<tr data-place="{label}"><td><button>{label}</button></td>{line}'
                for label, line in zip(labels, lines, strict=False)
            ]
        else:
            lines = [f"<tr>{line}" for line in lines]
        head = "".join(f"<th>{escaped(name)}</th>" for name in columns)
        self._parts.append(f'<div class="rows"><table><thead><tr>{head}</thead>{"".join(lines)}</table></div>')
        if len(places) > MOST_PLACES:
            self.text(f"These are the first {MOST_PLACES} of {len(places):,}.")

    def figure(self, figure: Figure) -> None:
        self._parts.append(f'<div class="figure" style="height: {figure["layout"]["height"]}px"></div>')
        self._figures.append(figure)

    def write(self, path: Path) -> None:
        parts = [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{self._title}</title>\n<style>{STYLE}</style>",
            *self._parts,
            f"<footer>Written by registration_ros {escaped(version())}</footer>",
        ]
        if self._figures:  # last, so that the verdict shows while they load
            from plotly.offline import get_plotlyjs

            figures = json.dumps(self._figures, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
            parts += [
                "<noscript>The figures need JavaScript.</noscript>",
                f'<script type="application/json" id="figures">{figures}</script>',
                f"<script>{get_plotlyjs()}</script>\n<script>{SCRIPT}</script>",
            ]
        write_text(path, "\n".join([*parts, "</html>\n"]))
