"""Units of length, as files name them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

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
