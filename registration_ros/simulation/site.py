"""Buildings made of boxes, a route through each, and its survey map."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from registration_ros.geometry import se3

Box = tuple[float, float, float, float, float, float]  # the least corner, then the greatest

_BAY, _RACK_DEPTH, _ROW_PITCH, _MARGIN, _SHELVES = 2.4, 1.2, 4.6, 4.5, (0.0, 1.6, 3.2)
_CORNERS = np.array([[3 * (k & 1), 1 + 3 * (k >> 1 & 1), 2 + 3 * (k >> 2)] for k in range(8)])
_FACES = ((0, 1, 3, 2), (4, 5, 7, 6), (0, 1, 5, 4), (2, 3, 7, 6), (0, 2, 6, 4), (1, 3, 7, 5))
_TRIANGLES = np.array([triangle for a, b, c, d in _FACES for triangle in ((a, b, c), (a, c, d))])


class Scene:
    """Boxes that rays can hit, from outside or inside."""

    def __init__(self, boxes: list[Box]) -> None:
        self.boxes = np.array(boxes)

    @functools.cached_property
    def _caster(self) -> Any:
        import open3d

        caster: Any = open3d.t.geometry.RaycastingScene()
        triangles = _TRIANGLES + 8 * np.arange(len(self.boxes))[:, None, None]
        caster.add_triangles(
            self.boxes[:, _CORNERS].reshape(-1, 3).astype(np.float32), triangles.reshape(-1, 3).astype(np.uint32)
        )
        return caster

    def ranges(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        rays = np.empty((*directions.shape[:-1], 6), np.float32)
        rays[..., :3], rays[..., 3:] = origins, directions
        return self._caster.cast_rays(rays)["t_hit"].numpy()


@dataclass(frozen=True, eq=False)
class Site:
    """Scenes and route are in the site's own frame, with the floor at z = 0. The map's frame is another."""

    surveyed: Scene
    today: Scene
    waypoints: np.ndarray  # N x 2 corners of a closed route
    T_map_site: np.ndarray
    seed: int

    @functools.cached_property
    def _route(self) -> tuple[np.ndarray, ...]:
        corners = self.waypoints @ [1, 1j]
        corners = np.append(corners, corners[0])
        along = np.append(0, np.cumsum(np.abs(np.diff(corners))))
        line = np.interp(np.arange(0, along[-1], 0.01), along, corners)
        rounding = np.exp(-0.5 * (2 * math.pi * np.fft.fftfreq(len(line), 0.01) * 0.8) ** 2)
        line = np.fft.ifft(np.fft.fft(line) * rounding)
        heading = np.angle(np.roll(line, -1) - np.roll(line, 1))
        line, heading = np.append(line, line[0]), np.unwrap(np.append(heading, heading[0]))
        return np.append(0, np.cumsum(np.abs(np.diff(line)))), line, heading

    @property
    def route_length(self) -> float:
        return float(self._route[0][-1])

    def along_route(self, metres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Position as x + iy, and a heading that does not wrap."""
        along, line, heading = self._route
        laps, rest = np.divmod(metres, along[-1])
        return np.interp(rest, along, line), np.interp(rest, along, heading) + laps * (heading[-1] - heading[0])

    def survey(self, spacing: float = 0.1) -> np.ndarray:
        """N x 3 in the map frame: what a scanner carried along the route saw before the stock was moved."""
        random = np.random.default_rng(self.seed)
        stations, _ = self.along_route(np.arange(0, self.route_length, 0.5))
        seen = []
        for station in stations:
            origin = np.array([station.real, station.imag, random.uniform(0.8, 2.6)], np.float32)
            directions = random.standard_normal((int(60 / spacing**2), 3), np.float32)
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            ranges = self.surveyed.ranges(origin, directions) + random.normal(0, 0.004, len(directions))
            seen.append(origin + directions * ranges[:, None])
        points = np.concatenate(seen)
        points = points[np.isfinite(points[:, 0])]
        # Offset, so that no wall lies on a cell boundary and fills two layers of cells.
        cells = np.floor(points / spacing + 0.37).astype(np.int64) @ [1 << 42, 1 << 21, 1]
        return se3.transform(self.T_map_site, points[np.unique(cells, return_index=True)[1]])

    def floor_plan(self, height: float = 0.3, spacing: float = 0.05) -> np.ndarray:
        """N x 3 in the map frame with z = 0: the centres of the cells that a 2D scanner at `height` found occupied."""
        stations, _ = self.along_route(np.arange(0, self.route_length, 0.5))
        rays = np.exp(1j * np.linspace(0, 2 * math.pi, 1000, endpoint=False)) * np.ones((len(stations), 1))
        origins = lifted(stations[:, None], height)
        points = origins + lifted(rays, 0.0) * self.surveyed.ranges(origins, lifted(rays, 0.0))[..., None]
        points = se3.transform(self.T_map_site, points[np.isfinite(points[..., 0])])
        cells = np.unique(np.floor(points[:, :2] / spacing) @ [1, 1j])
        return lifted((cells + 0.5 + 0.5j) * spacing, 0.0)


def lifted(xy: np.ndarray, z: float | np.ndarray) -> np.ndarray:
    """From x + iy to rows of x, y, z."""
    return np.stack(np.broadcast_arrays(xy.real, xy.imag, z), axis=-1)


def warehouse(seed: int = 0, moved: float = 0.25, rows: int = 3, bays: int = 7) -> Site:
    """Rows of like racks, 26 x 19 m by default. `moved` is the share of pallet places restocked since the survey."""
    random = np.random.default_rng(seed)
    length, width = 2 * _MARGIN + bays * _BAY, (rows + 1) * _ROW_PITCH + 0.6
    fixed: list[Box] = [(0, 0, 0, length, width, 6.0)]
    fixed += _clutter(random, 0, length, 0, width)
    surveyed: list[Box] = []
    today: list[Box] = []
    for y in _ROW_PITCH * np.arange(1, rows + 1) - _RACK_DEPTH / 2:
        fixed += _rack(y, bays)
        for x in _MARGIN + 0.1 + np.arange(2 * bays) * _BAY / 2:
            for z in _SHELVES:
                before, after = _pallet(random, x, y, z), _pallet(random, x, y, z)
                surveyed += before
                today += after if random.random() < moved else before

    # Up and down the aisles, then home along the west wall.
    west, east, lanes = _MARGIN - 1.6, length - _MARGIN + 1.8, _ROW_PITCH * (np.arange(rows + 1) + 0.5)
    route = [(x, y) for k, y in enumerate(lanes) for x in ((west, east) if k % 2 == 0 else (east, west))]
    if rows % 2 == 0:
        route += [(east, lanes[-2]), (west, lanes[-2])]
    route[0:1] = [(_MARGIN + 1.0, lanes[0])]
    route.append((west, lanes[0]))
    return Site(Scene(fixed + surveyed), Scene(fixed + today), np.array(route), _map_frame(random), seed)


def corridor(seed: int = 0, length: float = 60.0) -> Site:
    """Two furnished rooms of 14 x 9 m, and between them `length` metres of bare walls, 2.8 m apart."""
    random = np.random.default_rng(seed)
    boxes: list[Box] = [(-14, -4.5, 0, length + 14, 4.5, 3.4), (0, 1.4, -1, length, 5, 4), (0, -5, -1, length, -1.4, 4)]
    boxes += _clutter(random, -14, 0, -4.5, 4.5) + _clutter(random, length, length + 14, -4.5, 4.5)
    far = length + 11
    route = [(-9, -1.8), (-5, -1.8), (-2, -0.2), (length + 2, -0.2), (far, -2), (far, 2), (length + 2, 0.2), (-2, 0.2)]
    scene = Scene(boxes)
    return Site(scene, scene, np.array([*route, (-11.5, 2), (-11.5, -1.8)]), _map_frame(random), seed)


def _map_frame(random: np.random.Generator) -> np.ndarray:
    return se3.from_xyz_rpy((*random.uniform(-25, 25, 2), random.uniform(-2, 2), 0, 0, random.uniform(-3, 3)))


def _clutter(random: np.random.Generator, west: float, east: float, south: float, north: float) -> list[Box]:
    """Cabinets and piers along the long walls, which keep a building from being symmetric."""
    boxes: list[Box] = []
    for y in (south, north):
        for x in random.uniform(west + 0.2, east - 2, max(3, int((east - west) / 6))):
            depth = random.uniform(0.3, 0.9)
            boxes.append((x, y - depth, 0, x + random.uniform(0.4, 1.8), y + depth, random.uniform(1.0, 3.3)))
    return boxes


def _rack(y: float, bays: int) -> list[Box]:
    end, boxes = _MARGIN + bays * _BAY, []
    for side in (y, y + _RACK_DEPTH - 0.08):
        boxes += [(x - 0.05, side, 0.0, x + 0.05, side + 0.08, 4.7) for x in np.linspace(_MARGIN, end, bays + 1)]
        boxes += [(_MARGIN, side, z - 0.12, end, side + 0.08, z) for z in _SHELVES[1:]]
    return boxes


def _pallet(random: np.random.Generator, x: float, y: float, z: float) -> list[Box]:
    x, y = x + random.uniform(0, 0.15), y + random.uniform(0, 0.2)
    box = (x, y, z, x + random.uniform(0.65, 0.85), y + 1.0, z + random.uniform(0.5, 1.35))
    return [box] if random.random() < 0.7 else []
