"""A report's plan: a map from above, with a path and marked places. Its size is bounded, whatever it is given."""

from __future__ import annotations

import base64
import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor

from registration_ros.geometry.samples import without_strays
from registration_ros.replay.page import MOST_PLACES, Figure, Place, escaped, numbers

MAP_COLOUR, PATH_COLOUR = "#495057", "#0b5cad"
_MOST_PIXELS = 3000  # along a side
_MOST_VERTICES = 30_000
_METRES_PER_RADIAN = 2.0  # a turn gets as many vertices as this much driving
_DEVIATIONS = (0.02, 0.05, 0.1, 0.25)
_DEVIATION_COLOURS = ("#0b5cad", "#22b8cf", "#f2c037", "#f76707", "#a61e4d")
_DEVIATION_NAMES = ("within 2 cm", "2 to 5 cm", "5 to 10 cm", "10 to 25 cm", "over 25 cm")
_HEIGHTS = (0.3, 2.5)  # above the floor: walls and racks, without floor or ceiling


def walls_of(points: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    """What is worth drawing of a cloud whose floor lies between these heights."""
    inside = points[(points[:, 2] > lowest + _HEIGHTS[0]) & (points[:, 2] < highest + _HEIGHTS[1])]
    return inside if len(inside) > 0.05 * len(points) else points


class Plan:
    """Takes rows of x, y and maybe z in the map. Clouds and grids lie under the rest; each can be switched off."""

    def __init__(self, axes: Sequence[int] = (0, 1)) -> None:
        self._axes = list(axes)
        self._traces: list[dict[str, Any]] = []
        self._images: list[dict[str, Any]] = []
        self._places: list[dict[str, Any]] = []
        self._corners: list[np.ndarray] = []
        self._track: dict[str, Any] | None = None
        self._cell = math.inf

    def cloud(self, name: str, points: np.ndarray, cell: float, colour: str = MAP_COLOUR, shown: bool = True) -> None:
        """`cell` is about how far the points are apart. Strays far outside the rest are left out."""
        if not len(points):
            return
        flat = without_strays(points[:, self._axes].astype(float))
        cell = max(cell, np.ptp(flat, axis=0).max() / _MOST_PIXELS)
        corner = flat.min(axis=0) - cell / 2
        columns, rows = ((flat - corner) / cell).astype(np.int64).T
        shades = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
        shades[rows, columns] = 1
        self._picture(name, shades, corner, cell, [colour], shown)

    def grid(
        self, occupied: np.ndarray, free: np.ndarray, corner: Any, resolution: float, colour: str = "#212529"
    ) -> None:
        """Masks whose rows are y, from the least."""
        shades = np.where(occupied, np.uint8(2), free.astype(np.uint8))
        step = max(shades.shape) // _MOST_PIXELS + 1
        for axis in (0, 1) if step > 1 else ():  # the darkest of each group, so that thin walls survive
            shades = np.maximum.reduceat(shades, np.arange(0, shades.shape[axis], step), axis)
        self._picture("map", shades, np.asarray(corner), step * resolution, ["#ffffff", colour], True)

    def _picture(
        self, name: str, shades: np.ndarray, corner: np.ndarray, cell: float, colours: list[str], shown: bool
    ) -> None:
        picture, png = Image.fromarray(shades[::-1]), io.BytesIO()
        picture.putpalette([part for colour in ("#ffffff", *colours) for part in ImageColor.getrgb(colour)])
        picture.save(png, "png", transparency=0, bits=2)
        size = cell * np.array(shades.shape[::-1])
        source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
        place = dict(zip(("x", "y", "sizex", "sizey"), map(float, (*corner, *size)), strict=True))
        style = {"xref": "x", "yref": "y", "yanchor": "bottom", "sizing": "stretch", "layer": "below"}
        marker, visible = {"color": colours[-1], "symbol": "square"}, shown or "legendonly"
        self._add(name, np.full((1, 2), np.nan), mode="markers", marker=marker, meta=len(self._images), visible=visible)
        self._images.append({"source": source, "visible": shown, **place, **style})
        self._corners += [corner, corner + size]
        self._cell = min(self._cell, float(cell))

    def path(self, positions: np.ndarray, seconds: np.ndarray, yaw: np.ndarray, deviation: Any = None) -> None:
        """NaN positions break it. `seconds` links it to the charts, and `deviation`, in metres, colours it."""
        flat = positions[:, self._axes]
        known = np.isfinite(flat[:, 0])
        if not known.any():
            return
        turns = np.abs((np.nan_to_num(np.diff(yaw)) + math.pi) % math.tau - math.pi)
        effort = np.nancumsum([0, *(np.hypot(*np.diff(flat, axis=0).T) + _METRES_PER_RADIAN * turns)])
        keep = np.diff(np.floor(effort / max(0.02, effort[-1] / _MOST_VERTICES)), prepend=-1) > 0
        keep |= np.diff(known, prepend=False) | np.diff(known, append=False)
        kept = np.flatnonzero(keep)
        flat, seconds = flat[kept], seconds[kept]
        self._track = {"seconds": numbers(seconds, 2), "x": numbers(flat[:, 0], 3), "y": numbers(flat[:, 1], 3)}
        self._track["trace"] = len(self._traces)
        glow = {"color": "rgba(190, 75, 219, 0.35)", "width": 12}
        self._add("", flat[:0], mode="lines", line=glow)
        styles, classes = [("path", PATH_COLOUR)], np.zeros(len(kept), int)
        if deviation is not None:  # the worst along each segment, so that thinning hides nothing
            styles = list(zip(_DEVIATION_NAMES, _DEVIATION_COLOURS, strict=True))
            classes = np.searchsorted(_DEVIATIONS, np.fmax.reduceat(deviation, kept))
        for k, (name, colour) in enumerate(styles):
            starts = known[kept] & (classes == k)
            drawn = starts | np.append(False, starts[:-1])
            rows = np.insert(flat[drawn], np.flatnonzero(~starts[drawn]) + 1, np.nan, axis=0)
            if len(rows):
                self._add(name, rows, mode="lines", line={"color": colour, "width": 2.5})
        start = flat[known[kept]][:1]
        self._add("start", start, mode="markers", marker={"color": "#2b8a3e", "size": 11, "symbol": "diamond"})

    def lines(self, name: str, lines: Sequence[np.ndarray] | np.ndarray, colour: str) -> None:
        """Each is a few rows, such as a loop closure's two ends or a polygon's corners."""
        if len(lines):
            rows = np.vstack([part for line in lines for part in (line[:, self._axes], np.full((1, 2), np.nan))])
            self._add(name, rows, mode="lines+markers", line={"color": colour, "width": 2}, marker={"size": 4})

    def places(self, name: str, places: Sequence[Place]) -> None:
        """One kind of place, such as stops."""
        located = [(one, one.position) for one in places[:MOST_PLACES] if one.position is not None]
        if not located:
            return
        flat = np.array([np.take(position, self._axes) for _, position in located])
        marked = [one for one, _ in located]
        self._places += [{"label": one.label, "at": numbers(at, 3)} for one, at in zip(marked, flat, strict=True)]
        self._add(
            name,
            flat,
            mode="markers+text",
            marker={"color": [one.colour for one in marked], "size": 21, "line": {"color": "#fff", "width": 1}},
            text=[escaped(one.label) for one in marked],
            textfont={"color": "#fff", "size": 11},
            hovertext=["<br>".join(map(escaped, textwrap.wrap(one.text, 60))) for one in marked],
            hoverinfo="text",
        )

    def _add(self, name: str, flat: np.ndarray, **style: Any) -> None:
        trace = {"name": escaped(name), "showlegend": bool(name), "hoverinfo": "skip", **style}
        self._traces.append({"x": numbers(flat[:, 0], 3), "y": numbers(flat[:, 1], 3), **trace})
        if np.isfinite(flat).any():
            self._corners += [np.nanmin(flat, axis=0), np.nanmax(flat, axis=0)]

    def figure(self) -> Figure:
        corners = np.array(self._corners or [np.zeros(2)])
        margin = 0.03 * np.ptp(corners, axis=0).max() + 0.2
        ranges = np.column_stack([corners.min(axis=0) - margin, corners.max(axis=0) + margin]).tolist()
        style = {"zeroline": False, "showgrid": False, "exponentformat": "none", "ticks": "outside", "automargin": True}
        x, y = (
            {"title": {"text": f"{'xyz'[axis]} (m)"}, "range": span, **style}
            for axis, span in zip(self._axes, ranges, strict=True)
        )
        layout = {
            "height": 620,
            "margin": {"l": 60, "r": 10, "t": 60, "b": 45},
            "xaxis": x,
            "yaxis": {**y, "scaleanchor": "x"},
            "images": self._images,
            "plot_bgcolor": "#f1f3f5",
            "hovermode": "closest",
            "showlegend": True,
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "itemdoubleclick": False},
        }
        cell = self._cell if self._images else 0.0
        ours = {"kind": "plan", "places": self._places, "track": self._track, "cell": cell}
        return {"data": self._traces, "layout": layout, **ours}
