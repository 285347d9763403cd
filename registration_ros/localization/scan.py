"""From the clouds of one instant to the points that are fitted: cropped, thinned, deskewed, in the base frame."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.fitting.plane_model import RANGE, TIME
from registration_ros.geometry import filters
from registration_ros.geometry.cells import voxel_hash
from registration_ros.geometry.se3 import between, compose, from_xyz_rpy, invert
from registration_ros.jit import kernel, leaf, single, whole
from registration_ros.localization.messages import Cloud

PLAN_HEIGHTS = (0.15, 2.0)  # of a 3D cloud, what stands in this band is taken to be on a floor plan
_FLOOR = 0.05  # metres: a tilted scanner's returns that end lower are the floor's
_VOXELS = (3.0, 1.5)  # cells. The larger spreads a sample more evenly, where there are points to spare
FASTEST = 70.0  # m/s
_ASKEW = from_xyz_rpy([0, 0, 0, 1, 0.5, 1]).astype(np.float32)
_STILL = np.tile(np.eye(4), (3, 1, 1))


class Sweep(NamedTuple):
    """A cloud, with the poses at its start, middle and end."""

    cloud: Cloud
    middle: float  # seconds after the cloud's stamp
    half_span: float
    T_base_sensor: np.ndarray  # 3 x 4 x 4
    T_odom_base: np.ndarray | None
    boxes: np.ndarray  # to exclude: rows of T_box_sensor's first twelve numbers, the least and the greatest corner

    @property
    def odometry_leaps(self) -> bool:
        """Within the sweep, as when its publisher restarts or catches up."""
        T = self.T_odom_base
        if T is None:
            return False
        x, y = (T[0, k, 3] + T[2, k, 3] - 2 * T[1, k, 3] for k in (0, 1))
        return math.hypot(x, y) > FASTEST * self.half_span * (self.half_span + _FLOOR)

    @property
    def stamps_ns(self) -> tuple[int, ...]:
        """Of its start, middle and end."""
        instant_ns, half_ns = self.instant_ns, round(self.half_span * 1e9)
        return instant_ns - half_ns, instant_ns, instant_ns + half_ns

    @property
    def instant_ns(self) -> int:
        return self.cloud.stamp_ns + round(self.middle * 1e9)


class Scan(NamedTuple):
    stamp_ns: int
    points: np.ndarray  # N x 8 float32, as `align` takes them; one per voxel, and any prefix is an even sample
    surplus: np.ndarray  # the other points, if they were asked for
    T_odom_base: np.ndarray | None
    odometry_source: int
    deskewed_by: np.ndarray  # the velocity that has been taken out
    flat: bool
    turned: np.ndarray | None = None  # since the last scan, by an IMU: a rotation vector
    up: np.ndarray | None = None  # in the base frame, by an IMU


def prepare(
    sweeps: list[Sweep],
    settings: Settings,
    cell: float,
    flatten: bool,
    most: int,
    surplus: bool,
    odometry_source: int,
    turns: np.ndarray | None = None,
) -> Scan:
    """The first sweep sets the instant. `cell` is the map's; `flatten` serves a 2D map.

    `turns` are the base's attitudes at that sweep's start, middle and end, by an IMU.
    """
    sweeps = [sweep._replace(T_odom_base=None) if sweep.odometry_leaps else sweep for sweep in sweeps]
    lead, parts, rest, velocities = sweeps[0], [], [], []
    T_odom_lead = _STILL[0] if lead.T_odom_base is None else lead.T_odom_base[1]
    for sweep in sweeps:
        cloud, T_odom_base = sweep.cloud, None if lead.T_odom_base is None else sweep.T_odom_base
        low, high = PLAN_HEIGHTS if flatten and not cloud.flat else (-math.inf, math.inf)
        low = min(_FLOOR, sweep.T_base_sensor[1, 2, 3] - _FLOOR) if cloud.flat else low
        T_odom_middle, path = (_STILL[0], _STILL) if T_odom_base is None else (T_odom_lead, T_odom_base)
        if turns is not None and sweep is lead:
            path = path.copy()
            path[:, :3, :3] = T_odom_middle[:3, :3] @ turns[:, :3, :3]
        for cells in (0.5,) if cloud.flat else _VOXELS[len(cloud.points) < 2 * most :]:
            points, kept, velocity = _prepare(
                cloud.points,
                T_odom_middle,
                path,
                sweep.T_base_sensor,
                sweep.boxes,
                (sweep.middle, sweep.half_span, (sweep.instant_ns - lead.instant_ns) * 1e-9),
                (settings.min_range or 3 * cell, settings.max_range, low, high),
                settings.voxel_size or cells * cell,
                most,
                flatten,
                surplus,
            )
            if settings.voxel_size or 3 * kept >= most:
                break
        parts.append(_filtered(points[:kept], settings))
        rest.append(points[kept:])
        velocities.append(velocity)
    points, others = (parts[0], rest[0]) if len(parts) == 1 else (_interleaved(parts), np.vstack(rest))
    T_odom_base, flat = None if lead.T_odom_base is None else T_odom_lead, all(sweep.cloud.flat for sweep in sweeps)
    return Scan(lead.instant_ns, points, _filtered(others, settings), T_odom_base, odometry_source, velocities[0], flat)


def _filtered(points: np.ndarray, settings: Settings) -> np.ndarray:
    if settings.statistical_outlier_sigmas and len(points):
        points = points[filters.statistical_inliers(points[:, :3], settings.statistical_outlier_sigmas)]
    if settings.radius_outlier_radius and len(points):
        points = points[filters.radius_inliers(points[:, :3], settings.radius_outlier_radius)]
    if settings.remove_ground and len(points):
        points = points[filters.above_ground(points[:, :3])]
    return points


def _interleaved(parts: list[np.ndarray]) -> np.ndarray:
    turns = np.concatenate([np.linspace(0, 1, len(part), endpoint=False) for part in parts])
    return np.vstack(parts)[np.argsort(turns, kind="stable")]


@kernel
def time_range(points: np.ndarray) -> tuple[float, float]:
    first = last = points[0, TIME] if len(points) else single(0)
    for i in range(len(points)):
        first, last = min(first, points[i, TIME]), max(last, points[i, TIME])
    return first, last


@leaf
def _skewed(axis: int, x: float, y: float, z: float) -> float:
    return _ASKEW[axis, 0] * x + _ASKEW[axis, 1] * y + _ASKEW[axis, 2] * z


@kernel
def _prepare(
    raw: np.ndarray,
    T_odom_lead: np.ndarray,
    T_odom_base: np.ndarray,
    T_base_sensor: np.ndarray,
    boxes: np.ndarray,
    timing: tuple[float, float, float],
    limits: tuple[float, float, float, float],
    voxel: float,
    most: int,
    flatten: bool,
    surplus: bool,
) -> tuple[np.ndarray, int, np.ndarray]:
    """The first point of each voxel goes to the front of the result, and the surplus to its back."""
    (middle, half_span, lag), (nearest, farthest, low, high) = timing, limits
    T_lead_odom = invert(T_odom_lead)
    start = compose(compose(T_lead_odom, T_odom_base[0]), T_base_sensor[0])
    centre = compose(compose(T_lead_odom, T_odom_base[1]), T_base_sensor[1])
    end = compose(compose(T_lead_odom, T_odom_base[2]), T_base_sensor[2])
    per_half = 1 / half_span if half_span > 0 else 0.0
    velocity, path = between(T_odom_base[0], T_odom_base[2]), np.empty((3, 4, 3), np.float32)
    for k in range(6):
        velocity[k] *= per_half / 2
    for i in range(3):  # a parabola through the three poses follows a turn that begins or ends within the sweep
        for j in range(4):
            path[i, j, 0], path[i, j, 1] = centre[i, j], (end[i, j] - start[i, j]) / 2
            path[i, j, 2] = (end[i, j] + start[i, j]) / 2 - centre[i, j]

    slots = 1024
    while slots < 16 * len(raw):  # two voxels seldom share a slot, and then one of them merely goes without a point
        slots *= 2
    seen, hashes, chosen = np.zeros(slots, np.bool_), np.empty(len(raw), np.int32), np.empty(len(raw) + 1, np.int32)
    flat, least, greatest = raw.reshape(-1), single(nearest**2), single(farthest**2)  # a known stride vectorizes
    up_x, up_y, up_z, lift = path[2, 0, 0], path[2, 1, 0], path[2, 2, 0], path[2, 3, 0]
    for i in range(len(raw)):
        x, y, z = flat[4 * i], flat[4 * i + 1], flat[4 * i + 2]
        square, height = x * x + y * y + z * z, up_x * x + up_y * y + up_z * z + lift
        inside = (square >= least) & (square <= greatest) & (height > single(low)) & (height < single(high))
        # The grid is askew. A wall along a face of it would have its noise picked from one side, and seem to move.
        u, v, w = _skewed(whole(0), x, y, z), _skewed(whole(1), x, y, z), _skewed(whole(2), x, y, z)
        slot = voxel_hash(u, v, w, 1 / voxel) & (slots - 1)
        hashes[i] = slot if inside else -1
    for box in boxes:
        for i in range(len(raw)):
            inside = True
            for k in range(3):
                at = box[4 * k] * raw[i, 0] + box[4 * k + 1] * raw[i, 1] + box[4 * k + 2] * raw[i, 2] + box[4 * k + 3]
                inside &= (at >= box[12 + k]) & (at <= box[15 + k])
            hashes[i] = -1 if inside else hashes[i]
    kept = others = 0
    for i in range(len(raw)):
        if hashes[i] >= 0:
            first = (not seen[hashes[i]]) & (kept < most)
            seen[hashes[i]], chosen[kept] = True, i
            kept += first
            if surplus and not first:
                others += 1
                chosen[len(raw) + 1 - others] = i

    points = np.empty((kept + others, 8), np.float32)
    for n in range(kept + others):
        i = chosen[n if n < kept else len(raw) - (n - kept)]
        x, y, z, since = raw[i, 0], raw[i, 1], raw[i, 2], raw[i, TIME] - single(middle)
        s = since * single(per_half)
        for k in range(3):
            origin = path[k, 3, 0] + s * (path[k, 3, 1] + s * path[k, 3, 2])
            ray = (path[k, 0, 0] + s * (path[k, 0, 1] + s * path[k, 0, 2])) * x
            ray += (path[k, 1, 0] + s * (path[k, 1, 1] + s * path[k, 1, 2])) * y
            ray += (path[k, 2, 0] + s * (path[k, 2, 1] + s * path[k, 2, 2])) * z
            points[n, k], points[n, 4 + k] = origin + ray, origin
        points[n, TIME], points[n, RANGE] = since * (half_span > 0) + single(lag), math.sqrt(x * x + y * y + z * z)
        if flatten:
            points[n, 2] = points[n, 6] = 0.0
    return points, kept, velocity
