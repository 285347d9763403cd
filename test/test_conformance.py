"""Our rotations and frame history against ROS's own, which only a distribution provides."""

import numpy as np
import pytest

from registration_ros.geometry import se3
from registration_ros.localization.frames import FrameHistory
from registration_ros.localization.messages import Transform

SECOND = 10**9


def test_rotations_agree_with_tf_transformations():
    reference = pytest.importorskip("tf_transformations", reason="tf_transformations comes with a ROS distribution")
    random = np.random.default_rng(0)
    upright = [(0.3, np.pi / 2, 0.0), (0.3, -np.pi / 2, 0.0), (np.pi, 0.0, 0.0), (0.0, 0.0, 0.0)]
    for angles in [*random.uniform(-np.pi, np.pi, (200, 3)), *upright]:
        position = random.uniform(-50, 50, 3)
        expected = reference.translation_matrix(position) @ reference.euler_matrix(*angles)
        quaternion = reference.quaternion_from_euler(*angles)
        assert se3.from_xyz_rpy((*position, *angles)) == pytest.approx(expected, abs=1e-12)
        assert se3.from_xyz_quaternion((*position, *quaternion)) == pytest.approx(expected, abs=1e-12)
        assert abs(np.dot(se3.to_xyz_quaternion(expected)[3:], quaternion)) == pytest.approx(1, abs=1e-12)
        assert se3.to_xyz_rpy(expected)[3:] == pytest.approx(reference.euler_from_matrix(expected), abs=1e-9)
        assert se3.invert(expected) == pytest.approx(reference.inverse_matrix(expected), abs=1e-10)


def test_frame_history_agrees_with_tf2():
    tf2_ros = pytest.importorskip("tf2_ros", reason="tf2_ros comes with a ROS distribution")
    from geometry_msgs.msg import TransformStamped
    from rclpy.time import Time

    from registration_ros.ros.conversions import fill

    random, ours, theirs = np.random.default_rng(0), FrameHistory(), tf2_ros.Buffer()
    # Parent, child, and how many times it is sent in four seconds. Once means static.
    tree = [("odom", "base", 40), ("base", "mast", 9), ("mast", "lidar", 1), ("base", "camera", 1), ("far", "off", 5)]
    for parent, child, count in tree:
        for stamp_ns in np.linspace(100 * SECOND, 104 * SECOND, count, dtype=int).tolist():
            T = se3.from_xyz_rpy(random.uniform(-3, 3, 6))
            message = TransformStamped(child_frame_id=child)
            message.header.frame_id, message.header.stamp = parent, Time(nanoseconds=stamp_ns).to_msg()
            fill(message.transform.translation, message.transform.rotation, T)
            (theirs.set_transform_static if count == 1 else theirs.set_transform)(message, "test")
            ours.add(Transform(parent, child, stamp_ns, se3.to_xyz_quaternion(T)), static=count == 1)

    found = refused = 0
    for stamp_ns in [100 * SECOND, 104 * SECOND, *random.integers(99 * SECOND, 105 * SECOND, 500).tolist()]:
        target, source = map(str, random.choice(["odom", "base", "mast", "lidar", "camera", "off"], 2, replace=False))
        T = ours.lookup(target, source, stamp_ns)
        try:
            edge = theirs.lookup_transform(target, source, Time(nanoseconds=stamp_ns)).transform
        except tf2_ros.TransformException:
            refused += 1
            assert T is None
        else:
            found += 1
            p, q = edge.translation, edge.rotation
            assert pytest.approx(T, abs=1e-6) == se3.from_xyz_quaternion((p.x, p.y, p.z, q.x, q.y, q.z, q.w))
    assert min(found, refused) > 100
