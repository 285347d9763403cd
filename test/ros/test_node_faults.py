"""Each fault shows by name, with its remedy, in the status and the log, and the node recovers when it ends."""

import contextlib
import math
import signal
import struct

import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Imu, LaserScan, PointCloud2
from tf2_msgs.msg import TFMessage
from vehicle_rig import Rig

from registration_ros.localization.messages import Transform
from registration_ros.ros import runtime
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import serialized, tf_message


@pytest.fixture(scope="module")
def vehicle(hall, hall_map):
    with Rig(Drive(hall, 600.0), rate=4.0, map_path=hall_map) as rig:
        yield rig.ready()


@pytest.fixture
def rig(vehicle):
    vehicle.track(1)
    yield vehicle
    assert max(vehicle.track()) < 0.1


def shows(rig, name, remedy, edit=lambda message: message):
    rig.drive_until(lambda: remedy in rig.status.get(f"fault.{name}", ""), edit)
    assert name in rig.status["faults"].split(",")
    rig.wait(lambda: any(f"{name}: " in line and remedy in line for line in rig.log.splitlines()))


def on_clouds(change):
    def edit(message):
        data = change(message.data) if message.topic == "points" else message.data
        return data and message._replace(data=data)

    return edit


def test_no_clouds_ends_trust_on_every_output(rig):
    silent = on_clouds(lambda data: None)
    shows(rig, "no_clouds", "start the driver", silent)
    assert rig.status["localized"] == "false" and rig.status["localization_score"] == "0.000"
    for _ in range(5):
        rig.step(silent)
    sent = len(rig.edges)
    with rig.hearing(PoseWithCovarianceStamped, "localizer/pose", runtime.LATCHED) as late:
        statuses = len(rig.listener.statuses)
        rig.drive_until(lambda: len(rig.listener.statuses) > statuses + 1, silent)
    assert not late and len(rig.edges) == sent


def test_missing_transform(rig):
    shows(rig, "missing_transform", "static_transform_publisher", on_clouds(lambda d: d.replace(b"lidar", b"other", 1)))


def test_stale_odometry(rig):
    shows(rig, "stale_odometry", "check its publisher", lambda message: message.topic == "points" and message)
    assert {edge.child for edge in rig.edges} == {"odom"}  # base_link never gets a second parent


def test_a_sensor_on_its_own_clock(rig):
    def uptime(data):
        return data[:4] + struct.pack("<i", struct.unpack_from("<i", data, 4)[0] - 1_749_999_000) + data[8:]

    shows(rig, "clock_offset", "restamp", on_clouds(uptime))
    assert rig.set(restamp=True).successful
    rig.rate, since = 1.0, rig.now_ns / 1e9
    rig.drive_until(lambda: rig.listener.poses[-1][0] > since + 0.5, on_clouds(uptime))
    rig.rate = 4.0
    assert rig.set(restamp=False).successful


def test_a_bag_that_loops(rig):
    rig.drive_until(lambda: rig.index > 40)
    rig.index = 0
    rig.listener.poses.clear()
    shows(rig, "clock_jump", "bag loops")


def test_lost_messages(rig):
    missed = int(rig.status["missed_scans"])
    shows(rig, "lost_messages", "DDS profile", on_clouds(lambda data: rig.index % 4 and data))
    assert int(rig.status["missed_scans"]) > missed


def test_a_damaged_cloud(rig):
    def claims_too_much(data):
        return data if rig.index % 2 else data.replace(struct.pack("<II", 16, 512), b"\xff" * 8, 1)

    shows(rig, "bad_cloud", "limit", on_clouds(claims_too_much))


def test_an_imu_that_sends_no_numbers(rig):
    message = Imu()
    message.header.frame_id, message.header.stamp = "base_link", runtime.time_message(rig.now_ns)
    message.angular_velocity.z = math.nan
    with rig.publisher(Imu, "imu") as imu:
        imu.publish(message)
        shows(rig, "bad_imu", "ignored an IMU message")
    assert rig.status["localized"] == "true"


@pytest.mark.parametrize("topic", ["tf", "tf_static"])
def test_a_second_publisher(rig, topic):
    edge = Transform("map", "odom", rig.now_ns, (1.0, 2.0, 0.0, 0.0, 0.0, 0.0, 1.0))
    with rig.publisher(TFMessage, topic, runtime.TF_STATIC) as rival:
        rig.wait(lambda: rival.get_subscription_count() >= (2 if topic == "tf" else 1))
        rival.publish(serialized(0, topic, tf_message(edge)).data)
        shows(rig, "second_publisher", f"map -> odom on /{topic}; stop it")


def test_another_type_on_the_topic(rig):
    # One participant cannot hold two types on a topic, so the driver is another context.
    kind, remedy = LaserScan, "scan_topics"
    with contextlib.suppress(ImportError):
        from livox_ros_driver2.msg import CustomMsg

        kind, remedy = CustomMsg, "xfer_format"
    with runtime.plain_node("driver") as driver:
        driver.create_publisher(kind, "points", 1)
        shows(rig, "wrong_type", remedy)


def test_a_best_effort_driver_is_followed(rig):
    reliable = rig.player.publishers["points"]
    with rig.publisher(PointCloud2, "points", qos_profile_sensor_data) as rig.player.publishers["points"]:
        assert max(rig.track()) < 0.1
    rig.player.publishers["points"] = reliable
    rig.wait(lambda: "/points is now reliable" in rig.log)


def test_after_a_stall_old_scans_are_dropped(rig):
    dropped, poses = int(rig.status["dropped_scans"]), len(rig.listener.poses)
    rig.process.send_signal(signal.SIGSTOP)
    try:
        stalled = rig.now_ns / 1e9
        for _ in range(6):
            rig.step()
    finally:
        rig.process.send_signal(signal.SIGCONT)
    rig.wait(lambda: rig.listener.poses[-1][0] > stalled + 0.5 and int(rig.status["dropped_scans"]) > dropped)
    assert sum(pose[0] > stalled for pose in rig.listener.poses[poses:]) < 6
