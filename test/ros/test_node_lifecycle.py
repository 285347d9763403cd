"""Under a lifecycle manager's calls, and through a restart."""

import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Bool
from vehicle_rig import Rig

from registration_ros.io.saved_pose import load_pose
from registration_ros.ros import runtime
from registration_ros.ros.conversions import pose_message
from registration_ros.simulation.drive import Drive


def test_managed_start_pause_reset_and_restart(hall, hall_map, ros_home, tmp_path):
    drive = Drive(hall, 300.0, speed=0.3)
    with Rig(drive, "truck", map_path=tmp_path / "absent.pcd", autostart="false", sensor_reliability="reliable") as rig:
        rig.wait(lambda: rig.status.get("reason") == "to be configured" and "no_clock" in rig.status["faults"])
        assert not rig.transition("configure")
        rig.wait(lambda: "no map file" in rig.status.get("fault.bad_map", ""))
        assert rig.set(map_path=str(hall_map)).successful and rig.transition("configure")
        rig.wait(lambda: rig.status["reason"] == "for activation")

        with rig.publisher(PoseWithCovarianceStamped, "initialpose") as publisher:
            hint = PoseWithCovarianceStamped()
            hint.header.frame_id, hint.pose.pose = "map", pose_message(drive.truth_at(drive.start_ns))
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
