"""A report's charts: quantities over one time axis. A long run is thinned so that every peak survives."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from registration_ros.replay.page import MOST_PLACES, Figure, Place, escaped, numbers

_BUCKETS = 1500  # about one for each pixel
_DETAILED_PLACES, _DETAILED_SECONDS = 50, 5.0  # every value is kept this near to the start of the first places
_ROW_PIXELS = 125


class Series(NamedTuple):
    chart: str  # its title, with the unit; series with the same title share a chart
    seconds: np.ndarray  # ascending
    values: np.ndarray  # NaN breaks the line
    name: str = ""  # for the legend
    colour: str = "#0b5cad"
    levels: Sequence[str] = ()  # the names of the values 0, 1, ..., if they are no quantities


def _kept(series: Series, places: Sequence[Place]) -> np.ndarray:
    count = len(series.values)
    if count <= 4 * _BUCKETS:
        return np.arange(count)
    size = -(-count // _BUCKETS)
    buckets = np.pad(series.values, (0, -count % size), constant_values=np.nan).reshape(-1, size)
    empty, firsts = np.isnan(buckets), np.arange(0, count, size)
    kept = [firsts + np.where(empty, np.inf, sign * buckets).argmin(axis=1) for sign in (1, -1)]
    for start in [place.seconds[0] for place in places if place.seconds][:_DETAILED_PLACES]:
        kept.append(np.arange(*np.searchsorted(series.seconds, (start - _DETAILED_SECONDS, start + _DETAILED_SECONDS))))
    return np.unique(np.concatenate(kept))


def charts(series: Sequence[Series], places: Sequence[Place] = (), began: datetime.datetime | None = None) -> Figure:
    """The places' times are shaded. With `began`, the clock time at 0 seconds, the axis shows clock times."""
    titles = list(dict.fromkeys(one.chart for one in series))
    spans = {place.label: place.seconds for place in places[:MOST_PLACES] if place.seconds}
    shaded = np.array([(a, a, b, b, np.nan) for a, b in spans.values()]).ravel()
    traces: list[dict[str, Any]] = [
        {
            "x": numbers(shaded, 3),
            "y": [0, 1, 1, 0, None] * len(spans),
            "mode": "lines",
            "fill": "toself",
            "fillcolor": "rgba(201, 42, 42, 0.13)",
            "line": {"color": "rgba(201, 42, 42, 0.35)", "width": 1},
            "hoverinfo": "skip",
            "showlegend": False,
        }
    ]
    seconds = np.concatenate([[0.0], *(one.seconds[-1:] for one in series), shaded])
    axis = {"range": [0, max(float(np.nanmax(seconds)), 1.0)], "ticks": "outside", "automargin": True}
    axis |= {"type": "date"} if began else {"title": {"text": "seconds"}}
    layout: dict[str, Any] = {
        "height": 90 + _ROW_PIXELS * len(titles),
        "margin": {"l": 85, "r": 10, "t": 35, "b": 55},
        "xaxis": axis,
        "yaxis": {"range": [0, 1], "visible": False, "fixedrange": True},
        "plot_bgcolor": "rgba(0, 0, 0, 0)",
        "hovermode": "x",
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    }
    for one in series:
        row, kept = titles.index(one.chart), _kept(one, places)
        top, values = 1 - row / len(titles), one.values[kept]
        axis = {"domain": [top - 0.86 / len(titles), top], "fixedrange": True, "rangemode": "tozero", "anchor": "x"}
        axis |= {"title": {"text": escaped(one.chart), "font": {"size": 12}}, "zerolinecolor": "#adb5bd"}
        if one.levels:
            axis |= {"tickvals": list(range(len(one.levels))), "ticktext": list(map(escaped, one.levels))}
            axis |= {"range": [-0.5, len(one.levels) - 0.5], "title": None, "zeroline": False}
        layout[f"yaxis{row + 2}"] = axis
        line = {"color": one.colour, "width": 1.3, "shape": "hv" if one.levels else "linear"}
        trace = {"x": numbers(one.seconds[kept], 3), "y": numbers(values, 3), "yaxis": f"y{row + 2}", "line": line}
        trace |= {"mode": "lines+markers" if len(kept) < 100 else "lines", "marker": {"size": 3}}
        traces.append({**trace, "name": escaped(one.name), "showlegend": bool(one.name)})
    clock = began and began.replace(tzinfo=datetime.timezone.utc).timestamp()
    linked = [{"label": label, "seconds": numbers(span, 3)} for label, span in spans.items()]
    return {"data": traces, "layout": layout, "kind": "charts", "places": linked, "clock": clock}
