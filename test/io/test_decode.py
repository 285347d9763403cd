"""The decoder against the numbers that each message was made from."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_typestore

from registration_ros.errors import InputError
from registration_ros.io import decode
from registration_ros.localization.messages import Transform

ROS2, ROS1 = get_typestore(Stores.ROS2_JAZZY), get_typestore(Stores.ROS1_NOETIC)
DATATYPES = {"u1": 2, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}
XYZ = {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 8)}
EPOCH = 1_700_000_000
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def new(name, *fields, store=ROS2):
    return store.types[name.replace("/", "/msg/")](*fields)


def header(frame="lidar", seconds=EPOCH, store=ROS2):
    stamp = new("builtin_interfaces/Time", *divmod(round(seconds * 1000) * 10**6, 10**9), store=store)
    return new("std_msgs/Header", *[7] * (store is ROS1), stamp, frame, store=store)


def cloud(columns, layout=XYZ, step=12, height=1, padding=0, order="<", store=ROS2, **head):
    formats, offsets = [order + kind for kind, _ in layout.values()], [offset for _, offset in layout.values()]
    dtype = np.dtype({"names": list(layout), "formats": formats, "offsets": offsets, "itemsize": step})
    records = np.full(len(columns["x"]) * step, 0xAB, np.uint8).view(dtype)
    for name, values in columns.items():
        records[name] = values
    width = len(records) // height
    rows = np.pad(records.view(np.uint8).reshape(height, width * step), ((0, 0), (0, padding)), constant_values=0x42)
    fields = [
        new("sensor_msgs/PointField", name, offset, DATATYPES.get(kind, 6), 2 if kind == "u8" else 1, store=store)
        for name, (kind, offset) in layout.items()
    ]
    shape = height, width, fields, order == ">", step, rows.shape[1], rows.ravel(), True
    return new("sensor_msgs/PointCloud2", header(store=store, **head), *shape, store=store)


def numbered(count, **more):
    return {"x": np.arange(count), "y": np.ones(count), "z": np.ones(count), **more}


def serialized(message, wire="cdr"):
    if wire == "ros1":
        return bytes(ROS1.serialize_ros1(message, message.__msgtype__))
    return bytes(ROS2.serialize_cdr(message, message.__msgtype__, little_endian=wire == "cdr"))


@st.composite
def layouts(draw):
    layout, at = {}, 0
    for name in draw(st.permutations(["x", "y", "z", "intensity", "ring", "time"])):
        kind = "u2" if name == "ring" else draw(st.sampled_from(["f4", "f8"]))
        at += draw(st.integers(0, 3))
        layout[name], at = (kind, at), at + int(kind[1])
    return layout, at + draw(st.integers(0, 9))


@seeded
@given(
    layouts(),
    st.tuples(st.integers(1, 9), st.integers(0, 300), st.integers(0, 13)),
    st.sampled_from("<>"),
    st.sampled_from(["cdr", "cdr_be", "ros1"]),
    st.text("abc_", min_size=1, max_size=9),
    st.integers(0, 3000),
)
def test_any_layout_gives_each_valid_point_once(layout, shape, order, wire, frame, limit):
    (height, width, padding), rng = shape, np.random.default_rng(limit)
    truth = rng.uniform((-90, -90, -9, -0.1), (90, 90, 9, 0), (height * width, 4)).astype(np.float32)
    bad = rng.random(len(truth)) < 0.3
    misses = np.array([[0, 0, 0], [np.nan, 1, 1], [1, np.inf, 1], [1, 1, -np.inf], [-0.0, 0, 0]])
    truth[bad, :3] = misses[rng.integers(5, size=bad.sum())]
    columns = dict(zip(["x", "y", "z", "time"], truth.T, strict=True))
    message = cloud(columns, *layout, height, padding, order, ROS1 if wire == "ros1" else ROS2, frame=f"/{frame}")

    whole = decode.cloud_from_bytes(serialized(message, wire), ros1=wire == "ros1")
    assert (whole.stamp_ns, whole.frame, whole.flat) == (EPOCH * 10**9, frame, False)
    assert whole.points.dtype == np.float32 and whole.points.flags.c_contiguous
    timed = 4 if (~bad).sum() > 1 else 3
    assert sorted(whole.points[:, :timed].tolist()) == sorted(truth[~bad, :timed].tolist())
    part = decode.cloud_from_bytes(serialized(message, wire), limit, wire == "ros1")
    assert part[:2] == whole[:2]
    np.testing.assert_array_equal(part.points[:, :3], whole.points[:limit, :3])


@pytest.mark.parametrize("shape", [(64, 1024), (1024, 64), (1800, 16), (16, 1800), (240, 424), (610, 89), (233, 377)])
@pytest.mark.parametrize("prefix", [512, 2000])
def test_every_prefix_is_even_over_rows_and_columns(shape, prefix):
    message = cloud(numbered(shape[0] * shape[1]))
    rows, columns = np.divmod(
        decode.cloud_from_bytes(serialized(message), 4000).points[:prefix, 0].astype(int), shape[1]
    )
    for part in (rows * 4 // shape[0], columns * 4 // shape[1], rows % 4, columns % 4):
        np.testing.assert_allclose(np.bincount(part) / prefix, 0.25, atol=0.06)


def test_the_sample_moves_with_the_points_and_not_with_the_stamp():
    other = numbered(20_000)
    other["z"] += 0.001
    clouds = cloud(numbered(20_000), seconds=5.0), cloud(other, seconds=5.0), cloud(numbered(20_000), seconds=5.1)
    samples = [decode.cloud_from_bytes(serialized(one), 1000).points[:, 0] for one in clouds]
    assert len(np.intersect1d(samples[0], samples[1])) < 150
    np.testing.assert_array_equal(samples[0], samples[2])


SWEEP = np.linspace(0, 0.1, 500)


@pytest.mark.parametrize(
    ("name", "kind", "stamp", "stored", "truth", "words"),
    [
        ("time", "f4", EPOCH, SWEEP - 0.1, SWEEP - 0.1, "time in seconds from the header"),
        ("t", "u4", EPOCH, SWEEP * 1e9, SWEEP, "nanoseconds from the header"),
        ("t", "u4", EPOCH, SWEEP * 5e6, SWEEP / 200, "nanoseconds from the header"),
        ("time_stamp", "i4", EPOCH, SWEEP * 1e6 - 5e4, SWEEP - 0.05, "microseconds from the header"),
        ("time", "f4", EPOCH, SWEEP * 1e3, SWEEP, "milliseconds from the header"),
        ("timestamp", "f8", EPOCH, (EPOCH + SWEEP) * 1e9, SWEEP, "absolute nanoseconds"),
        ("timestamp", "f8", EPOCH, EPOCH + SWEEP - 0.1, SWEEP - 0.1, "absolute seconds"),
        ("timestamp", "u8", EPOCH, (EPOCH + SWEEP) * 1e9, SWEEP, "absolute nanoseconds"),
        ("timestamp", "u8", EPOCH, SWEEP * 1e9, SWEEP, "nanoseconds from the header"),
        ("timestamp", "f8", 0.3, 0.3 + SWEEP, SWEEP, "absolute seconds"),  # just after a simulator starts
        ("timestamp", "f8", 0.3, SWEEP, SWEEP, "seconds from the header"),
        ("timestamp", "f8", EPOCH, EPOCH + 37 + SWEEP, 0, "none usable"),
        ("time", "f4", EPOCH, SWEEP * 10, 0, "none usable"),
        ("time", "f4", EPOCH, np.where(SWEEP > 0.09, np.nan, SWEEP), 0, "none usable"),
        ("t", "u4", EPOCH, SWEEP * 4e10, 0, "none usable"),
        ("t", "u4", EPOCH, SWEEP * 0, 0, "constant"),
        ("intensity", "f4", EPOCH, SWEEP, 0, "none"),
    ],
)
def test_time_conventions(name, kind, stamp, stored, truth, words):
    message = cloud(numbered(500, **{name: stored}), XYZ | {name: (kind, 18)}, 26, seconds=stamp)
    facts = decode.describe_cloud(serialized(message))
    points = facts.cloud.points
    np.testing.assert_allclose(points[np.argsort(points[:, 0]), 3], truth, atol=2e-6)
    assert words in facts.times


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"width": 101}, "too short"),
        ({"height": 2, "width": 50, "row_step": 700}, "too short"),
        ({"width": 2**32 - 1, "height": 2**32 - 1}, "limit"),
        ({"point_step": 10}, "point_step"),
        ({"fields": []}, "x, y and z"),
    ],
)
def test_malformed_clouds_are_refused(change, words):
    message = cloud(numbered(100))
    for name, value in change.items():
        setattr(message, name, value)
    with pytest.raises(InputError, match=words):
        decode.cloud_from_bytes(serialized(message))


@settings(seeded, max_examples=600)
@given(st.integers(0, 1400), st.lists(st.tuples(st.integers(0, 130), st.integers(0, 255)), max_size=3))
def test_damaged_bytes_give_finite_points_or_an_input_error(length, changes):
    raw = bytearray(serialized(cloud(numbered(100), height=4, padding=3)))
    for at, value in changes:
        raw[at] = value
    for read in (decode.cloud_from_bytes, decode.scan_from_bytes):
        try:
            assert np.isfinite(read(bytes(raw[:length])).points).all()
        except InputError as error:
            assert "\n" not in str(error)


def test_laser_scans_drop_misses_and_time_each_ray():
    ranges = np.float32([1, np.nan, 2, np.inf, 0.05, -np.inf, 30, 3])
    message = new("sensor_msgs/LaserScan", header(), -1.0, 0.75, 0.25, 0.01, 0.1, 0.1, 30.0, ranges, ranges[:0])
    truth = [(r * np.cos(k / 4 - 1), r * np.sin(k / 4 - 1), 0, k / 100) for k, r in ((0, 1), (2, 2), (7, 3))]
    wires = [decode.scan_from_bytes(serialized(message, wire)) for wire in ("cdr", "cdr_be")]
    for scan in wires:
        assert scan.flat
        np.testing.assert_allclose(scan.points[np.argsort(scan.points[:, 3])], truth, atol=1e-6)
    assert decode.restamped(scan, 10**9).stamp_ns == pytest.approx(930_000_000, abs=100)


@seeded
@given(st.lists(st.tuples(*[st.text("ab_", max_size=9)] * 2), max_size=4), st.sampled_from(["cdr", "cdr_be"]))
def test_tf_and_odometry_with_names_of_any_length(names, wire):
    from registration_ros.simulation.recording import odometry_message, tf_message

    edges = [Transform(*pair, 10**18 + k, tuple(np.arange(7.0) + k)) for k, pair in enumerate(names)]
    assert decode.decode_tf(tf_message(*edges)) == decode.tf_from_bytes(serialized(tf_message(*edges), wire)) == edges
    for edge in edges:
        message = odometry_message(edge)
        assert decode.odometry_from_bytes(serialized(message, wire)) == edge
        assert decode.stamp_from_bytes(serialized(message, wire)) == edge.stamp_ns


def test_against_sensor_msgs_py():
    reference = pytest.importorskip("sensor_msgs_py.point_cloud2", reason="sensor_msgs_py comes with a distribution")
    from rclpy.serialization import deserialize_message, serialize_message
    from sensor_msgs.msg import PointCloud2

    xyz = np.random.default_rng(0).normal(size=(3, 600))
    xyz[:, ::7] = np.nan
    layout = {"z": ("f4", 1), "x": ("f4", 5), "ring": ("u2", 9), "y": ("f4", 14)}
    message = deserialize_message(serialized(cloud(dict(zip("xyz", xyz, strict=True)), layout, 22, 6)), PointCloud2)
    message.is_dense = False
    truth = sorted(map(list, reference.read_points(message, skip_nans=True)[["x", "y", "z"]].tolist()))
    assert sorted(decode.cloud_from_bytes(serialize_message(message)).points[:, :3].tolist()) == truth


def test_a_real_cloud_with_an_unaligned_step(shared):
    raw = (shared / "data/messages/pointcloud2_step26.cdr").read_bytes()
    xyz = ROS2.deserialize_cdr(raw, "sensor_msgs/msg/PointCloud2").data.reshape(-1, 26)[:, :12].copy().view("f4")
    facts = decode.describe_cloud(raw)
    assert sorted(facts.cloud.points[:, :3].tolist()) == sorted(xyz[np.abs(xyz).sum(1) > 0].tolist())
    assert facts.times == "timestamp in absolute seconds"
