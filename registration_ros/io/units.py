"""Units of length, as files name them or betray them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

US_FOOT = 1200 / 3937
_METRES = {
    "m|met(re|er)s?": 1.0,
    "cm|centimet(re|er)s?": 0.01,
    "mm|millimet(re|er)s?": 0.001,
    "ft|feet|foot|international ?(ft|feet|foot)": 0.3048,
    "us ?(survey ?)?(ft|feet|foot)|(ft|foot) ?us|survey ?(feet|foot)": US_FOOT,
    "in|inch(es)?": 0.0254,
}
_STATED = re.compile(r"\bunits?\b\W*(?:are |in )?([a-z _]+)|\bin ([a-z ]+)", re.IGNORECASE)
_WKT_PART = re.compile(r'(\w+)\s*\[|"[^"]*"|\]')
_WKT_FACTOR = re.compile(r'\s*"[^"]*"\s*,\s*([\d.eE+-]+)')
_LEVEL_KEY, _HEIGHT_KEY = 3076, 4099  # of GeoTIFF
_EPSG_UNITS = {9001: 1.0, 9002: 0.3048, 9003: US_FOOT}
_WIDEST_SPACING, _SMALLEST_SITE = 2.5, 1000.0  # of a map in metres; of one in centimetres
_LOWEST_HALL, _LONGEST_HALL = 2000.0, 20_000.0  # in millimetres


class Unit(NamedTuple):
    """Metres for each step of a file's x, y and z."""

    x: float
    y: float
    z: float


def metres_in(name: str) -> float | None:
    name = re.sub(r"[\s_.-]+", " ", name.lower()).strip()
    return next((metres for names, metres in _METRES.items() if re.fullmatch(names, name)), None)


def stated_unit(remarks: Iterable[str]) -> Unit | None:
    """From a title or a comment, such as `Units: mm` or `coordinates in feet`."""
    for remark in remarks:
        for found in _STATED.finditer(remark):
            about_points = found[1] or re.search(r"coordinates|x\W*y\W*z", remark[: found.start()], re.IGNORECASE)
            words = (found[1] or found[2]).split()
            for count in (3, 2, 1) if about_points else ():
                if metres := metres_in(" ".join(words[:count])):
                    return Unit(metres, metres, metres)
    return None


def las_unit(records: Iterable[Any]) -> Unit | None:
    """From laspy's records of the coordinate system. Heights are in the level unit, unless they have their own."""
    level = height = None
    for record in records:
        for key in getattr(record, "geo_keys", ()):
            level = _EPSG_UNITS.get(key.value_offset, level) if key.id == _LEVEL_KEY else level
            height = _EPSG_UNITS.get(key.value_offset, height) if key.id == _HEIGHT_KEY else height
        if record.user_id == "LASF_Projection":
            units = _wkt_units(getattr(record, "string", ""))
            level, height = units.get("level", level), units.get("height", height)
    return Unit(level, level, height or level) if level else None


def _wkt_units(text: str) -> dict[str, float]:
    """pyproj would do this, for 30 MB more. A system's own unit stands directly in it, or in its axes."""
    units = {}
    above: list[str] = []
    for part in _WKT_PART.finditer(text):
        if part[0] == "]":
            del above[-1:]
        elif part[1]:
            systems = [name for name in above if name != "AXIS"]
            if (
                part[1].upper() in ("UNIT", "LENGTHUNIT")
                and systems
                and (factor := _WKT_FACTOR.match(text, part.end()))
            ):
                if systems[-1].startswith("VERT"):
                    units["height"] = float(factor[1])
                elif systems[-1] in ("PROJCS", "PROJCRS", "LOCAL_CS", "ENGCRS"):
                    units["level"] = float(factor[1])
            above.append(part[1].upper())
    return units


def evident_unit(points: np.ndarray) -> tuple[str, float] | None:
    """The likely unit and its metres, of a map that cannot be in metres. One in feet could be."""
    span = np.ptp(np.percentile(points[:: len(points) // 100_000 + 1], [1, 99], axis=0), axis=0)
    if span.max() < _SMALLEST_SITE:
        return None
    from scipy.spatial import cKDTree

    # A slab, since a random sample would hide how dense the map is.
    along = points[:, np.argmax(span)]
    share = min(50.0, 50 * 100_000 / len(points))
    low, high = np.percentile(along[:: len(points) // 1_000_000 + 1], [50 - share, 50 + share])
    slab = np.unique(points[(along >= low) & (along <= high)][:500_000], axis=0)
    spacing = np.median(cKDTree(slab).query(slab[:: len(slab) // 2000 + 1], 2)[0][:, 1])
    if spacing < _WIDEST_SPACING:
        return None
    in_centimetres = span[2] < _LOWEST_HALL and span.max() < _LONGEST_HALL and spacing < 10 * _WIDEST_SPACING
    return ("centimetres", 0.01) if in_centimetres else ("millimetres", 0.001)
