"""report.html: one page that needs no other file."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from registration_ros.io.atomic import write_text

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #212529; max-width: 1200px; margin: 2em auto; padding: 0 1em }
h1, li, td { overflow-wrap: anywhere } h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 1.6em }
img { width: 100% } th { text-align: left; padding-right: 2em; font-weight: 500; vertical-align: top }
.figures { display: flex; flex-wrap: wrap; gap: 1em 3em } .figures b { display: block; font-size: 1.6em }
.notes { background: #fff4e6; border-left: 4px solid #e8590c; padding: 0.6em 2em }"""
_HEADLINES = {
    "scans": "scans",
    "trusted": "trusted poses",
    "median_ms": "median ms per scan",
    "p99_ms": "99th percentile ms",
    "searches": "searches",
    "search_median_ms": "median ms per search",
    "setup_s": "seconds to start",
}


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        value = [f"{name}: {entry}" for name, entry in value.items()]
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    if isinstance(value, float):
        value = f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return html.escape(str(value))


def _picture(caption: str, figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=125, pil_kwargs={"compress_level": 3})
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<h2>{_text(caption)}</h2>\n<img alt="{_text(caption)}" src="{source}">'


def write_report(path: Path, title: str, summary: Mapping[str, Any], figures: Iterable[tuple[str, Figure]]) -> None:
    """`figures` are captioned. The summary's `notes` and `faults` stand at the top, and the rest of it at the end."""
    notes = [*summary.get("notes", ()), *(f"{name}: {text}" for name, text in summary.get("faults", {}).items())]
    headlines = {label: summary[name] for name, label in _HEADLINES.items() if summary.get(name) is not None}
    rest = {name: value for name, value in summary.items() if value and name not in (*_HEADLINES, "notes", "faults")}
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(title)}</title>\n<style>{_STYLE}</style>\n<h1>{_text(title)}</h1>",
        '<div class="figures">',
        *(f"<div><b>{_text(value)}</b>{label}</div>" for label, value in headlines.items()),
        "</div>",
        f'<ul class="notes">{"".join(f"<li>{_text(note)}</li>" for note in notes)}</ul>' if notes else "",
        *(_picture(caption, figure) for caption, figure in figures),
        "<h2>Details</h2>\n<table>",
        *(f"<tr><th>{_text(name.replace('_', ' '))}</th><td>{_text(value)}</td></tr>" for name, value in rest.items()),
        "</table>\n</html>\n",
    ]
    write_text(path, "\n".join(parts))
