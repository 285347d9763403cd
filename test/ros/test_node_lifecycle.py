"""Under a lifecycle manager's calls, and through a restart."""

import itertools
import re
import time
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.duration import Duration
from rclpy.qos import qos_profile_sensor_data
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Bool
from vehicle_rig import FIRST_START, Rig

from registration_ros.io.saved_pose import load_pose
from registration_ros.ros import runtime
from registration_ros.ros.conversions import pose_message
from registration_ros.ros.isolation import node_process
from registration_ros.ros.subscriptions import backlog
from registration_ros.simulation.drive import Drive


def test_managed_start_pause_reset_and_restart(hall, hall_map, ros_home, tmp_path):
    drive = Drive(hall, 300.0, speed=0.3)
    with Rig(drive, "truck", map_path=tmp_path / "absent.pcd", autostart="false", sensor_reliability="reliable") as rig:
        rig.wait(lambda: rig.status.get("reason") == "to be configured" and "no_clock" in rig.status["faults"])
        assert not rig.transition("configure")
        rig.wait(lambda: "no map at" in rig.status.get("fault.bad_map", ""))
        assert rig.set(map_path=str(hall_map)).successful and rig.transition("configure")
        rig.wait(lambda: rig.status["reason"] == "for activation")

        with rig.publisher(PoseWithCovarianceStamped, "initialpose") as publisher:
            hint = PoseWithCovarianceStamped()
            hint.header.frame_id, hint.pose.pose = "map", pose_message(drive.truth_at(drive.start_ns))
            publisher.publish(hint)
            hint.pose.pose = pose_message(np.eye(4))  # as Nav2's simple commander sends unasked
            publisher.publish(hint)
            assert rig.transition("activate")
            assert max(rig.ready().track()) < 0.1

        driver = rig.node.create_publisher(PointCloud2, "points", qos_profile_sensor_data)
        rig.wait(lambda: "set sensor_reliability to auto" in rig.status.get("fault.qos_mismatch", ""))
        rig.node.destroy_publisher(driver)

        assert not rig.transition("configure")  # as a manager asks of a node that has started itself
        request = ChangeState.Request(transition=Transition(id=Transition.TRANSITION_CONFIGURE))
        assert not rig.call(ChangeState, "localizer/change_state", request).success

        for pause, resume in ((["deactivate"], ["activate"]), (["deactivate", "cleanup"], ["configure", "activate"])):
            assert all(map(rig.transition, pause))
            rig.wait(lambda: rig.status["localized"] == "false" and not rig.node.count_publishers("localizer/pose"))
            sent = len(rig.edges)
            for _ in range(3):
                rig.step()
            assert len(rig.edges) == sent
            assert all(map(rig.transition, resume))
            assert max(rig.ready().track()) < 0.1

        with rig.hearing(Bool, "localizer/localized", runtime.LATCHED) as localized:
            rig.wait(lambda: localized and localized[-1].data)
            rig.stop()
            rig.wait(lambda: not localized[-1].data and rig.status["reason"] == "shut down")
        assert rig.process.returncode == 0 and "Traceback" not in rig.log
        saved = load_pose(ros_home / "registration_ros/truck/localizer.pose", rig.status["map_version"])
        assert saved[:3, 3] == pytest.approx(drive.truth_at(rig.now_ns)[:3, 3], abs=0.15)

        rig.parameters |= {"map_path": hall_map, "autostart": "true"}
        rig.start()
        assert max(rig.ready().track()) < 0.1
        assert "starting from the saved pose" in rig.log


def test_the_bond_lasts_exactly_as_long_as_the_node_is_active(hall, hall_map):
    """bondcpp needs heartbeats under the node's name, from one instance, and `active` in all but the last."""
    Status = pytest.importorskip("bond.msg", reason="bond comes with Nav2").Status
    with (
        Rig(Drive(hall, 300.0), "truck", map_path=hall_map, autostart="false") as rig,
        rig.hearing(Status, "bond", 100) as beats,
    ):

        def beats_on():
            count = len(beats)
            rig.wait(lambda: len(beats) > count + 2 and beats[-1].active)

        rig.wait(lambda: rig.node.count_publishers("/truck/bond"), FIRST_START)
        assert rig.transition("configure") and not beats
        assert rig.transition("activate")
        beats_on()
        rig.ready().track()
        assert rig.set(search_region=[900.0, 900.0, 901.0, 901.0]).successful  # so that it stays lost
        rig.carry(35.0)
        rig.drive_until(lambda: rig.status["state"] == "lost")
        beats_on()
        for pause, resume in ((["deactivate"], ["activate"]), (["deactivate", "cleanup"], ["configure", "activate"])):
            assert all(map(rig.transition, pause))
            rig.wait(lambda: not beats[-1].active)
            assert all(map(rig.transition, resume))
            beats_on()
        rig.stop()
        rig.wait(lambda: not beats[-1].active)
    bonds = [[beat.active for beat in run] for _, run in itertools.groupby(beats, lambda beat: beat.instance_id)]
    assert len(bonds) == 3 and all(all(bond[:-1]) and not bond[-1] for bond in bonds)
    assert {beat.id for beat in beats} == {"localizer"}


def test_sigterm_does_not_wait_for_the_map(hall_map, tmp_path, monkeypatch):
    """With no kernels compiled, preparing it takes many times longer than the node may."""
    monkeypatch.setenv("REGISTRATION_ROS_CACHE", str(tmp_path))
    log = tmp_path / "node.log"
    with node_process(["-p", f"map_path:={hall_map}"], log) as process:
        while "for the map to load" not in log.read_text() or "compiling kernels" not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
    assert process.returncode == 0 and "shut down" in log.read_text()
    assert not list(tmp_path.glob("maps/*.arrays"))


def test_no_private_name_of_rclpy_is_used():
    for path in Path(runtime.__file__).parent.glob("*.py"):
        text = path.read_text()
        assert not re.findall(r"(?<!self)(?<!\bos)\._(?!_|replace|asdict)\w+|_rclpy|Mixin__", text), path


def test_waiting_messages_can_be_taken_past_the_executor():
    """`backlog` goes through the subscription's handle, which rclpy offers but does not document."""
    with runtime.plain_node("taker") as node:
        subscription = node.create_subscription(Bool, "flags", lambda _: None, 5, raw=True)
        publisher = node.create_publisher(Bool, "flags", 5)
        while not publisher.get_subscription_count():
            time.sleep(0.01)
        for flag in (True, False):
            publisher.publish(Bool(data=flag))
        assert publisher.wait_for_all_acked(Duration(seconds=30))
        assert [deserialize_message(raw, Bool).data for raw in backlog(subscription)] == [True, False]
