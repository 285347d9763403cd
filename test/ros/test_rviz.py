"""What RViz needs of the node, in a map whose origin is far from its middle and below its floor."""

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.serialization import serialize_message
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage
from vehicle_rig import Rig

from registration_ros.io.cloud_files import write_cloud
from registration_ros.io.decode import cloud_from_bytes, decode_tf
from registration_ros.ros import runtime
from registration_ros.ros.conversions import pose_message
from registration_ros.simulation.drive import Drive

SHIFT = np.array([300.0, -200.0, 11.6])


def test_the_fixed_frame_is_on_the_floor_in_the_middle_and_the_map_is_resent(hall, tmp_path):
    survey = hall.survey() + SHIFT
    twins = np.vstack([survey, survey + np.array([60.0, 0, 0])])  # so that only a click can settle the place
    write_cloud(tmp_path / "map.pcd", twins)
    with (
        Rig(Drive(hall, 60.0), map_path=tmp_path / "map.pcd") as rig,
        rig.hearing(TFMessage, "tf_static", runtime.TF_STATIC) as static,
        rig.hearing(PointCloud2, "localizer/map", runtime.LATCHED) as maps,
    ):
        rig.ready().wait(lambda: len(maps) > 1)
        (origin,) = {edge.pose[:3] for message in static for edge in decode_tf(message) if edge.child == "map_origin"}
        assert origin[:2] == pytest.approx((twins.min(axis=0) + twins.max(axis=0))[:2] / 2, abs=3)
        assert origin[2] == pytest.approx(twins[:, 2].min(), abs=0.2)
        assert (
            np.mean(cloud_from_bytes(serialize_message(maps[-1]), 5000).points[:, 2] > twins[:, 2].max() - 0.2) < 0.05
        )  # no roof

        T_origin_base, click = rig.drive.truth_at(rig.now_ns).copy(), PoseWithCovarianceStamped()
        T_origin_base[:3, 3] = *(T_origin_base[:3, 3] + SHIFT - origin)[:2], 0.0
        click.header.frame_id, click.pose.pose = "map_origin", pose_message(T_origin_base)
        with rig.publisher(PoseWithCovarianceStamped, "initialpose") as publisher:
            publisher.publish(click)
            rig.drive_until(lambda: rig.listener.poses)
        stamp, *pose = rig.listener.poses[-1]
        assert pose[:3] - SHIFT == pytest.approx(rig.drive.truth_at(round(stamp * 1e9))[:3, 3], abs=0.1)
