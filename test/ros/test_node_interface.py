"""One node, on clouds above 1 MB, through everything that it offers. Each test leaves it tracking."""

import math
from pathlib import Path

import numpy as np
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from nav_msgs.msg import Path as PathMessage
from rcl_interfaces.srv import DescribeParameters
from rclpy.serialization import serialize_message
from scipy.spatial import cKDTree
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Bool
from std_srvs.srv import Empty
from tf2_msgs.msg import TFMessage
from vehicle_rig import Rig
from visualization_msgs.msg import MarkerArray

from registration_ros.geometry import se3
from registration_ros.io.cloud_files import read_cloud, write_cloud
from registration_ros.io.decode import cloud_from_bytes, decode_tf
from registration_ros.ros import runtime
from registration_ros.ros.conversions import pose_message
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import lidar


@pytest.fixture(scope="module")
def rig(hall, hall_map):
    with Rig(Drive(hall, 300.0, (lidar(64, 1024),)), map_path=hall_map, amcl_interface="true") as rig:
        rig.likely_fault = "stale_odometry"  # with Fast DDS's defaults, such clouds hold up their publisher's TF
        yield rig.ready()


def hint(T_frame_base, frame="map"):
    message = PoseWithCovarianceStamped()
    message.header.frame_id, message.pose.pose = frame, pose_message(T_frame_base)
    return message


def test_tf_matches_the_truth(rig):
    assert len(rig.tick(0)[-1].data) > 2**20
    rig.track()
    first = len(rig.edges)
    assert max(rig.track(25)) < 0.05
    wheels = {edge.stamp_ns: se3.from_xyz_quaternion(edge.pose) for edge in rig.wheels[: 5 * rig.index + 1]}
    edges = rig.edges[first:]
    assert len(edges) > 10
    for edge in edges:
        sent_ns = edge.stamp_ns - 200_000_000  # it is post-dated
        assert edge.child == "odom"
        assert rig.error(sent_ns, se3.from_xyz_quaternion(edge.pose) @ wheels[sent_ns]) < 0.05


def test_pose_odometry_status_and_diagnostics(rig):
    with (
        rig.hearing(PoseWithCovarianceStamped, "amcl_pose", runtime.LATCHED) as poses,
        rig.hearing(Odometry, "localizer/odometry") as odometry,
        rig.hearing(Bool, "localizer/localized", runtime.LATCHED) as localized,
        rig.hearing(DiagnosticArray, "/diagnostics") as diagnostics,
    ):
        rig.track(10)
        rig.drive_until(lambda: poses and odometry and localized and diagnostics)
    covariance = poses[-1].pose.covariance.reshape(6, 6)
    assert np.linalg.eigvalsh(covariance).min() > 0 and covariance[0, 0] < 0.01
    assert (odometry[-1].header.frame_id, odometry[-1].child_frame_id) == ("map", "base_link")
    assert odometry[-1].twist.twist.linear.x == pytest.approx(1.5, abs=0.3)
    assert localized[-1].data
    assert diagnostics[-1].status[0].name == "localizer: localization"
    status = {pair.key: pair.value for pair in diagnostics[-1].status[0].values}
    assert status["map_id"] == "hall" and status["map_version"]
    assert 0.5 < float(status["localization_score"]) <= 1 and 0 < float(status["deviation_range"]) < 0.2
    assert 0 < float(status["rmse"]) < 0.1 and float(status["scan_ms"]) > 0 and int(status["dropped_scans"]) >= 0
    assert rig.call(Empty, "request_nomotion_update") is not None


def test_the_rviz_file_fits_the_node(rig):
    manager = yaml.safe_load((Path(__file__).parents[2] / "config/localizer.rviz").read_text())["Visualization Manager"]
    displays, tools = ([part for part in manager[kind] if "Topic" in part] for kind in ("Displays", "Tools"))
    assert (len(displays), len(tools)) == (5, 1)
    for part in displays + tools:
        topic, kind = part["Topic"], part["Class"].split("/")[1].replace("SetInitialPose", "PoseWithCovariance")
        ask = rig.node.get_publishers_info_by_topic if part in displays else rig.node.get_subscriptions_info_by_topic
        rig.wait(lambda ask=ask, topic=topic: len(ask(f"/{topic['Value']}")) == 1)
        (end,) = ask(f"/{topic['Value']}")
        assert end.topic_type.split("/")[2].removesuffix("Stamped") == kind
        assert end.qos_profile.reliability.name == topic["Reliability Policy"].upper()
        assert end.qos_profile.durability.name == topic["Durability Policy"].upper().replace(" ", "_")
    with rig.hearing(TFMessage, "tf_static", runtime.TF_STATIC) as static:
        fixed = "map", manager["Global Options"]["Fixed Frame"]
        rig.wait(lambda: any(edge[:2] == fixed for message in static for edge in decode_tf(message)))


def test_what_rviz_draws(rig, hall_map):
    with (
        rig.hearing(PointCloud2, "localizer/map", runtime.LATCHED) as maps,
        rig.hearing(PointCloud2, "localizer/aligned_points") as scans,
        rig.hearing(PathMessage, "localizer/path") as paths,
        rig.hearing(MarkerArray, "localizer/markers") as markers,
    ):
        rig.track()
        rig.drive_until(lambda: maps and scans and markers and paths and len(paths[-1].poses) > 1)
    survey = cKDTree(read_cloud(hall_map))
    for cloud in (maps[-1], scans[-1]):
        assert cloud.header.frame_id == "map"
        assert np.median(survey.query(cloud_from_bytes(serialize_message(cloud), 1000).points[:, :3])[0]) < 0.1
    last = paths[-1].poses[-1]
    x, y = rig.drive.truth_at(last.header.stamp.sec * 10**9 + last.header.stamp.nanosec)[:2, 3]
    assert math.dist((x, y), (last.pose.position.x, last.pose.position.y)) < 0.05
    assert any(marker.text.startswith(("tracking", "degraded")) for marker in markers[-1].markers)


def test_a_kidnapping_is_noticed_and_recovered_with_no_wrong_pose(rig):
    rig.track()
    poses, statuses = len(rig.listener.poses), len(rig.listener.statuses)
    assert rig.set(search_region=[900.0, 900.0, 901.0, 901.0]).successful  # so that it stays lost for a while
    rig.carry(35.0)
    rig.drive_until(lambda: any(status["localized"] == "false" for status in rig.listener.statuses[statuses:]))
    lost_ns = rig.now_ns
    for _ in range(10):
        rig.step()
    assert rig.status["localized"] == "false" and rig.edges[-1].stamp_ns <= lost_ns + 200_000_000  # it is post-dated
    assert rig.set(search_region=[""]).successful
    rig.track()
    for stamp, *pose in rig.listener.poses[poses:]:
        assert rig.error(round(stamp * 1e9), se3.from_xyz_quaternion(pose)) < 0.2


def test_a_rough_initial_pose_is_corrected_and_a_bad_one_refused(rig):
    rig.track()
    click = rig.drive.truth_at(rig.now_ns) @ se3.from_xyz_rpy((0.9, 0.4, 0, 0, 0, 0.3))
    click[2, 3] = 0.0
    no_rotation = hint(click)
    no_rotation.pose.pose.orientation.z = no_rotation.pose.pose.orientation.w = 0.0
    with rig.publisher(PoseWithCovarianceStamped, "initialpose") as publisher:
        for message, cause in ((hint(click, "odom"), "give it in map"), (no_rotation, "quaternion")):
            publisher.publish(message)
            rig.wait(lambda cause=cause: cause in rig.status.get("fault.bad_initial_pose", ""))
            assert rig.status["localized"] == "true"
        publisher.publish(hint(click, "/map"))
        rig.wait(lambda: rig.status["localized"] == "false")
    assert max(rig.track()) < 0.1


def test_an_initial_pose_that_the_scans_overrule_is_reported(rig):
    rig.track()
    with rig.publisher(PoseWithCovarianceStamped, "initialpose") as publisher:
        publisher.publish(hint(rig.drive.truth_at(rig.now_ns) @ se3.from_xyz_rpy((-9.0, 4.0, 0, 0, 0, 1.5))))
        rig.drive_until(lambda: "from the initial pose" in rig.status.get("fault.hint_overruled", ""))
    assert max(rig.track()) < 0.1


def test_reinitialize_global_localization(rig):
    rig.track()
    rig.call(Empty, "reinitialize_global_localization")
    rig.wait(lambda: rig.status["localized"] == "false")
    assert max(rig.track()) < 0.1


def test_tf_goes_on_through_a_search_but_not_for_ever(rig):
    rig.track()
    assert rig.set(search_region=[900.0, 900.0, 901.0, 901.0]).successful  # so that it finds nothing
    rig.call(Empty, "reinitialize_global_localization")
    rig.wait(lambda: rig.status["localized"] == "false")
    began_ns, sent = rig.now_ns, len(rig.edges)
    for _ in range(30):
        rig.step()
    held = rig.edges[sent + 1 :]
    assert rig.status["localized"] == "false" and len({edge.pose for edge in held}) == 1
    assert 1.0 < (held[-1].stamp_ns - began_ns) / 1e9 <= 2.2
    assert rig.set(search_region=[""]).successful
    assert max(rig.track()) < 0.1


def test_parameters_are_described_and_checked(rig):
    request = DescribeParameters.Request(names=["transform_tolerance", "base_frame_id"])
    tolerance, frame = rig.call(DescribeParameters, "localizer/describe_parameters", request).descriptors
    assert tolerance.description and tolerance.floating_point_range[0].to_value == 10 and frame.read_only
    for values, reason in (
        ({"max_points": 5}, "range"),
        ({"max_range": -3}, "set it between"),
        ({"deskew": "perhaps"}, "true or false"),
        ({"base_frame_id": "other"}, "read-only"),
        ({"transform_tolerance": 3.0, "min_range": 50.0, "max_range": 20.0}, "below max_range"),
        ({"map_path": "/no/such/map.pcd"}, "no map at"),
    ):
        result = rig.set(**values)
        assert not result.successful and reason in result.reason
    assert rig.get("transform_tolerance") == 0.2

    rig.track()
    assert rig.set(transform_tolerance=2).successful
    rig.wait(lambda: rig.edges[-1].stamp_ns > rig.now_ns + 10**9)
    assert rig.set(transform_tolerance=0.2, tf_broadcast=False).successful
    rig.track()
    sent = len(rig.edges)
    rig.track()
    assert len(rig.edges) == sent
    assert rig.set(tf_broadcast=True).successful
    rig.drive_until(lambda: len(rig.edges) > sent)


def test_map_swaps(rig, hall_map, tmp_path):
    rig.track()
    (tmp_path / "broken.pcd").write_text("not a cloud")
    assert rig.set(map_path=str(tmp_path / "broken.pcd"), map_id="broken").successful
    rig.drive_until(lambda: "bad_map" in rig.status["faults"])
    assert (rig.status["localized"], rig.status["map_id"], rig.get("map_path")) == ("true", "hall", str(hall_map))
    statuses = len(rig.listener.statuses)

    shift = np.array([512_000.0, 5_403_000.0, 300.0])
    write_cloud(tmp_path / "utm.pcd", read_cloud(hall_map) + shift)
    with (
        rig.hearing(TFMessage, "tf_static", runtime.TF_STATIC) as static,
        rig.hearing(PointCloud2, "localizer/map", runtime.LATCHED) as maps,
    ):
        assert rig.set(map_path=str(tmp_path / "utm.pcd")).successful
        rig.drive_until(lambda: rig.status["map_id"] == "utm" and rig.listener.poses[-1][1] > 1e5)
        rig.track()
        rig.wait(lambda: maps and maps[-1].header.frame_id == "map_origin")
    for status in rig.listener.statuses[statuses:]:
        assert status["localized"] == "true" and (float(status["x"]) > 1e5) == (status["map_id"] == "utm")
    stamp, *pose = rig.listener.poses[-1]
    assert pose[:3] - shift == pytest.approx(rig.drive.truth_at(round(stamp * 1e9))[:3, 3], abs=0.05)
    origin = [edge for message in static for edge in decode_tf(message) if edge.child == "map_origin"][-1].pose[:3]
    drawn = cloud_from_bytes(serialize_message(maps[-1]), 1000).points[:, :3]
    assert np.abs(drawn).max() < 2000
    assert np.median(cKDTree(read_cloud(hall_map)).query(drawn + (origin - shift))[0]) < 0.1

    assert rig.set(map_path=str(hall_map)).successful
    rig.drive_until(lambda: rig.status["map_id"] == "hall" and rig.listener.poses[-1][1] < 1e5)
    assert max(rig.track()) < 0.1


def test_rival_places_are_shown_until_a_click_chooses_one(rig, hall_map, tmp_path):
    survey = read_cloud(hall_map)
    write_cloud(tmp_path / "twins.pcd", np.vstack([survey, survey + np.array([48.0, 0, 0])]))
    assert rig.set(map_path=str(tmp_path / "twins.pcd")).successful
    rig.drive_until(lambda: "twins.pcd" in rig.log.rpartition("loaded the map")[2])
    rig.call(Empty, "reinitialize_global_localization")
    rig.wait(lambda: rig.status["map_id"] == "twins")
    with rig.hearing(MarkerArray, "localizer/markers") as markers:
        rig.drive_until(lambda: markers and sum(marker.ns == "hypotheses" for marker in markers[-1].markers) >= 2)
    assert (rig.status["state"], rig.status["localized"]) == ("ambiguous", "false")
    with rig.publisher(PoseWithCovarianceStamped, "initialpose", 100) as publisher:

        def commander(message):
            publisher.publish(hint(np.eye(4)))
            return message

        publisher.publish(hint(rig.drive.truth_at(rig.now_ns)))
        rig.drive_until(lambda: rig.status["localized"] == "true", commander)  # the origin must not erase the click
        assert max(rig.track()) < 0.1
    assert rig.set(map_path=str(hall_map)).successful
    rig.drive_until(lambda: rig.status["map_id"] == "hall")
    assert max(rig.track()) < 0.1


def test_set_initial_pose_service(rig):
    services = pytest.importorskip("nav2_msgs.srv", reason="nav2_msgs comes with Nav2")
    rig.track()
    rough = rig.drive.truth_at(rig.now_ns) @ se3.from_xyz_rpy((0.9, 0.4, 0, 0, 0, 0.3))
    request = services.SetInitialPose.Request(pose=hint(rough))
    rig.call(services.SetInitialPose, "set_initial_pose", request)
    rig.wait(lambda: rig.status["localized"] == "false")
    assert max(rig.track()) < 0.1


def test_tf2_looks_up_the_vehicle_at_the_present_time(rig):
    tf2_ros = pytest.importorskip("tf2_ros", reason="tf2_ros comes with a ROS distribution")
    from rclpy.time import Time

    buffer = tf2_ros.Buffer()
    listener = tf2_ros.TransformListener(buffer, rig.node)
    rig.track()
    rig.drive_until(lambda: buffer.can_transform("map", "base_link", Time()))
    for _ in range(10):
        rig.step()
        now = Time(nanoseconds=rig.now_ns)
        rig.wait(lambda now=now: buffer.can_transform("map", "base_link", now))
        found = buffer.lookup_transform("map", "base_link", now).transform.translation
        assert (found.x, found.y, found.z) == pytest.approx(rig.drive.truth_at(rig.now_ns)[:3, 3], abs=0.05)
    listener.unregister()
