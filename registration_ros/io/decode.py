"""ROS messages to clouds and transforms: from rclpy's or rosbags' objects, or in place from serialized bytes."""

from __future__ import annotations

import functools
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io import sampling
from registration_ros.io.sampling import FLOAT32, FLOAT64, UINT32, sample
from registration_ros.io.wire import Raw, Shapes, Walk
from registration_ros.jit import kernel
from registration_ros.localization.messages import Cloud, Imu, Transform

ALL = 20_000_000  # also the most points that a message may hold
_MOST_RAYS = 100_000
_TIME_NAMES = ("t", "time", "timestamp", "time_stamp", "timestamps", "offset_time", "time_offset", "point_time_offset")
_TYPE_NAMES = (
    "unknown",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "float32",
    "float64",
    "int64",
    "uint64",
)
_BYTE = np.dtype(np.uint8)
_SECOND = 1_000_000_000


class Field(NamedTuple):
    name: str
    offset: int
    datatype: int
    values: int

    def __str__(self) -> str:
        kind = _TYPE_NAMES[self.datatype if self.datatype < len(_TYPE_NAMES) else 0]
        return f"{repr(self.name)[1:-1]}:{kind}{f'[{self.values}]' if self.values > 1 else ''}@{self.offset}"


class _Layout(NamedTuple):
    numbers: np.ndarray  # as `sample` takes them
    step: int
    fields: tuple[Field, ...]
    time_name: str


class CloudFacts(NamedTuple):
    cloud: Cloud
    height: int
    width: int
    point_step: int
    fields: tuple[Field, ...]
    times: str  # the convention, in words


@functools.lru_cache(64)
def _layout(declared: tuple[tuple[str, int, int, int], ...], step: int, big_endian: bool) -> _Layout:
    fields = tuple(Field(*field) for field in declared)
    named = {field.name.lower(): field for field in reversed(fields)}
    numbers: list[int] = []
    for axis in "xyz":
        field = named.get(axis)
        if field is None or field.datatype not in (FLOAT32, FLOAT64):
            have = " ".join(map(str, fields)) or "none"
            raise InputError(f"a cloud needs float32 or float64 fields x, y and z, and this one has {have}")
        if field.offset + (4 if field.datatype == FLOAT32 else 8) > step:
            raise InputError(f"the cloud's field {field} must lie within its point_step of {step}")
        numbers += field.offset, field.datatype
    for field in (named[name] for name in _TIME_NAMES if name in named):
        kind = sampling.SPLIT_UINT64 if (field.datatype, field.values) == (UINT32, 2) else field.datatype
        if sampling.INT32 <= field.datatype <= sampling.UINT64 and field.offset + (4 if kind < FLOAT64 else 8) <= step:
            return _Layout(np.array([*numbers, field.offset, kind, step, big_endian]), step, fields, field.name)
    return _Layout(np.array([*numbers, 0, 0, step, big_endian]), step, fields, "")


def _read_only(data: Any) -> np.ndarray:
    """One array type whatever the source, so that the kernel compiles once."""
    return np.frombuffer(memoryview(data).toreadonly(), _BYTE)


def _points(
    data: np.ndarray, start: int, layout: _Layout, shape: tuple[int, ...], stamp_ns: int, limit: int
) -> tuple[np.ndarray, int]:
    height, width, row_step, size = shape
    count, row = height * width, width * layout.step
    if count > ALL:
        raise InputError(f"the cloud claims {count:,} points and the limit is {ALL:,}; thin it in the driver")
    padding = row_step - row if height > 1 and row_step > row else 0  # some drivers leave row_step at 0
    if count and not height * (row + padding) - padding <= size <= len(data) - start:
        raise InputError(f"the cloud's data is too short for {height} x {width} points; check its publisher")
    return sample(data, layout.numbers, start, count, width, padding, stamp_ns, limit)


def _walk_cloud(walk: Walk) -> tuple[int, str, int, int, _Layout]:
    stamp, frame, size = walk.stamp(), walk.text().lstrip("/"), walk.numbers("I", 2)
    fields = tuple((walk.text(), *map(walk.constant, "IBI")) for _ in range(walk.count(1024)))
    big_endian, step = walk.constant("B"), walk.constant("I")
    walk.numbers("I", 2)
    return stamp, frame, size, walk.size, _layout(fields, step, bool(big_endian))


_CLOUDS = Shapes("a PointCloud2", _walk_cloud)


def cloud_from_bytes(raw: Raw, limit: int = ALL, ros1: bool = False) -> Cloud:
    """Up to `limit` valid points of a PointCloud2. Every prefix of them is an even sample of the whole."""
    values, (stamp, frame, size, start, layout) = _CLOUDS.read(raw, ros1)
    stamp_ns, shape = values[stamp] * _SECOND + values[stamp + 1], values[size : size + 2] + values[-2:]
    return Cloud(stamp_ns, frame, _points(_read_only(raw), start, layout, shape, stamp_ns, limit)[0])


def describe_cloud(raw: Raw, ros1: bool = False) -> CloudFacts:
    cloud = cloud_from_bytes(raw, ALL, ros1)
    values, (_, _, size, start, layout) = _CLOUDS.read(raw, ros1)
    shape = values[size : size + 2] + values[-2:]
    convention = _points(_read_only(raw), start, layout, shape, cloud.stamp_ns, ALL)[1]
    if convention >= sampling.ABSOLUTE:
        times = f"{layout.time_name} in absolute {sampling.UNITS[convention - sampling.ABSOLUTE]}"
    elif convention >= sampling.RELATIVE:
        times = f"{layout.time_name} in {sampling.UNITS[convention - sampling.RELATIVE]} from the header"
    elif convention == sampling.IMPLAUSIBLE:
        times = f"none usable: {layout.time_name} does not describe a sweep near the header's stamp"
    else:
        times = f"none: {layout.time_name} is constant" if convention == sampling.CONSTANT else "none"
    return CloudFacts(cloud, shape[0], shape[1], layout.step, layout.fields, times)


_XYZT = _layout(tuple((name, 4 * k, FLOAT32, 1) for k, name in enumerate("xyzt")), 16, False)


@functools.lru_cache(16)
def _directions(count: int, first: float, increment: float) -> np.ndarray:
    angles = first + increment * np.arange(count)
    return np.array([np.cos(angles), np.sin(angles)], np.float32)


@kernel
def _rays(directions: np.ndarray, ranges: np.ndarray, interval: float, nearest: float, farthest: float) -> np.ndarray:
    """Rows of x, y, 0 and time, with a miss at the origin. Many scanners report one as range_max itself."""
    rays = np.zeros((len(ranges), 4), np.float32)
    for i in range(len(ranges)):
        if nearest <= ranges[i] < farthest:
            rays[i, 0], rays[i, 1] = directions[0, i] * ranges[i], directions[1, i] * ranges[i]
        rays[i, 3] = i * interval
    return rays


def _scan(stamp_ns: int, frame: str, facts: tuple[float, ...], ranges: np.ndarray, limit: int) -> Cloud:
    first, _, increment, interval, _, nearest, farthest = facts
    count = len(ranges)
    if count > _MOST_RAYS or not math.isfinite(first + increment):
        raise InputError(f"a LaserScan needs finite angles and at most {_MOST_RAYS:,} rays; check its publisher")
    limits = max(nearest, 0.0), farthest or math.inf
    rays = _rays(_directions(count, first, increment), ranges.astype(np.float32), interval, *limits)
    points = _points(_read_only(rays.ravel()), 0, _XYZT, (1, count, 0, rays.nbytes), stamp_ns, limit)[0]
    return Cloud(stamp_ns, frame, points, True)


def _walk_scan(walk: Walk) -> tuple[int, str, str, int]:
    stamp, frame = walk.stamp(), walk.text().lstrip("/")
    walk.numbers("f", 7)
    walk.numbers("I")
    return stamp, frame, walk.format[0] + "f4", walk.size


_SCANS = Shapes("a LaserScan", _walk_scan)


def scan_from_bytes(raw: Raw, limit: int = ALL, ros1: bool = False) -> Cloud:
    """The returns of a LaserScan, each with its time, in the same even order as a cloud's."""
    values, (stamp, frame, dtype, start) = _SCANS.read(raw, ros1)
    if start + 4 * values[-1] > len(raw):
        raise InputError("a LaserScan message is cut short; check its publisher")
    ranges = np.frombuffer(raw, dtype, values[-1], start)
    return _scan(values[stamp] * _SECOND + values[stamp + 1], frame, values[-8:-1], ranges, limit)


def decode_tf(message: Any) -> list[Transform]:
    edges = []
    for edge in message.transforms:
        p, q, stamp = edge.transform.translation, edge.transform.rotation, edge.header.stamp
        frames = edge.header.frame_id.lstrip("/"), edge.child_frame_id.lstrip("/")
        edges.append(Transform(*frames, stamp.sec * _SECOND + stamp.nanosec, (p.x, p.y, p.z, q.x, q.y, q.z, q.w)))
    return edges


def _walk_edge(walk: Walk) -> tuple[int, str, str, int]:
    """A TransformStamped, or the start of an Odometry, which is laid out the same."""
    return walk.stamp(), walk.text().lstrip("/"), walk.text().lstrip("/"), walk.numbers("d", 7)


_ODOMETRY = Shapes("an Odometry", _walk_edge)
_TF = Shapes("a TF", lambda walk: [_walk_edge(walk) for _ in range(walk.count(10_000))])


def odometry_from_bytes(raw: Raw, ros1: bool = False) -> Transform:
    values, (stamp, parent, child, pose) = _ODOMETRY.read(raw, ros1)
    return Transform(parent, child, values[stamp] * _SECOND + values[stamp + 1], values[pose:])


def tf_from_bytes(raw: Raw, ros1: bool = False) -> list[Transform]:
    values, edges = _TF.read(raw, ros1, len(raw))
    return [
        Transform(parent, child, values[stamp] * _SECOND + values[stamp + 1], values[pose : pose + 7])
        for stamp, parent, child, pose in edges
    ]


def _walk_imu(walk: Walk) -> tuple[int, str, int]:
    stamp, frame = walk.stamp(), walk.text().lstrip("/")
    walk.numbers("d", 4 + 9)  # the orientation and its covariance
    return stamp, frame, walk.numbers("d", 3 + 9 + 3)


_IMU = Shapes("an Imu", _walk_imu)


def imu_from_bytes(raw: Raw, ros1: bool = False) -> Imu:
    values, (stamp, frame, turn) = _IMU.read(raw, ros1)
    return Imu(values[stamp] * _SECOND + values[stamp + 1], frame, values[turn : turn + 3] + values[-3:])


def stamp_from_bytes(raw: Raw, ros1: bool = False) -> int | None:
    """The header's stamp, even of a message that is otherwise unreadable."""
    if len(raw) < 12:
        return None
    seconds, nanoseconds = struct.unpack_from("<II" if ros1 else "<iI" if raw[1] else ">iI", raw, 4)
    return int(seconds * _SECOND + nanoseconds)


def restamped(cloud: Cloud, arrival_ns: int) -> Cloud:
    """For a sensor on its own clock: the sweep is taken to have ended as it arrived."""
    last = float(cloud.points[:, 3].max()) if len(cloud.points) else 0.0
    return cloud._replace(stamp_ns=arrival_ns - round(last * _SECOND))


def warm_up_decoder() -> None:
    _scan(0, "", (0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 2.0), np.ones(2, np.float32), ALL)
