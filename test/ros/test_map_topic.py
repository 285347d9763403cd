"""The map from an OccupancyGrid topic, as under Nav2, and from one hall to the next."""

import array
import math

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid
from std_srvs.srv import Trigger
from vehicle_rig import FIRST_START, Rig, replayed

from registration_ros.geometry import se3
from registration_ros.ros import runtime
from registration_ros.ros.conversions import pose_message
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import scanner
from registration_ros.simulation.site import warehouse

SHED = warehouse(seed=8, moved=0.1)


def grid_of(walls, shift=(0.0, 0.0), frame="map"):
    cells = np.floor(walls[:, :2] / 0.05).astype(int)
    corner = cells.min(axis=0) - 4
    values = np.zeros((cells.max(axis=0) + 5 - corner)[::-1], np.int8)
    values[tuple((cells - corner).T[::-1])], values[:2] = 100, -1
    grid = OccupancyGrid(data=array.array("b", values.tobytes()))
    grid.header.frame_id, grid.info.resolution, (grid.info.height, grid.info.width) = frame, 0.05, values.shape
    grid.info.origin.position.x, grid.info.origin.position.y = (corner * 0.05 + shift).tolist()
    return grid


@pytest.fixture(scope="module")
def rig():
    with Rig(Drive(SHED, 300.0, (scanner(),)), map_topic="map", map_id="shed", scan_topics="[scan]") as rig:
        rig.server = rig.node.create_publisher(OccupancyGrid, "map", runtime.LATCHED)
        yield rig


def test_it_waits_for_a_usable_grid_and_bears_the_simple_commander(rig):
    rig.wait(lambda: "for a grid on /map" in rig.status.get("reason", ""), FIRST_START)
    rig.server.publish(grid_of(SHED.floor_plan(), frame="world"))
    rig.wait(lambda: "publish it in map" in rig.status.get("fault.bad_map", ""), FIRST_START)
    rig.server.publish(grid_of(SHED.floor_plan()))
    rig.ready()

    origin = PoseWithCovarianceStamped()
    origin.header.frame_id, origin.pose.pose = "map", pose_message(np.eye(4))
    with rig.publisher(PoseWithCovarianceStamped, "initialpose") as commander:

        def at_every_tick(message):
            origin.header.stamp = runtime.time_message(message.arrival_ns)
            commander.publish(origin)
            return message

        rig.drive_until(lambda: rig.listener.poses, at_every_tick)
        statuses = len(rig.listener.statuses)
        rig.drive_until(lambda: len(rig.listener.poses) > 30, at_every_tick)  # those that were still on their way
    assert all(status["localized"] == "true" for status in rig.listener.statuses[statuses:])
    assert max(rig.track()) < 0.15
    assert rig.status["map_id"] == "shed"


def test_the_same_grid_again_or_a_broken_one_changes_nothing(rig):
    rig.track()
    statuses, broken = len(rig.listener.statuses), grid_of(SHED.floor_plan())
    broken.info.width += 1
    rig.server.publish(broken)
    rig.drive_until(lambda: "the old map stays in use" in rig.status.get("fault.bad_map", ""))
    rig.server.publish(grid_of(SHED.floor_plan()))
    rig.track()
    assert {(status["localized"], status["map_id"]) for status in rig.listener.statuses[statuses:]} == {
        ("true", "shed")
    }
    assert rig.log.count("loaded the map") == 1


def test_id_hash_and_pose_change_together(rig, tmp_path):
    rig.track()
    old, statuses, shift = rig.status["map_version"], len(rig.listener.statuses), (100.0, -40.0)
    rig.server.publish(grid_of(SHED.floor_plan(), shift))
    rig.drive_until(lambda: rig.status["map_version"] != old and "x" in rig.status)
    for status in rig.listener.statuses[statuses:]:
        moved = status["map_version"] != old
        assert status["map_id"] == (f"map-{status['map_version'][:8]}" if moved else "shed")
        assert math.isfinite(float(status["deviation_range"]) + float(status["localization_score"]))
        assert status["localized"] == "true"
        if "x" in status:
            x, y, _, _, _, yaw = se3.to_xyz_rpy(rig.drive.truth_at(int(status["stamp"].replace(".", ""))))
            assert [float(status["x"]) - moved * shift[0], float(status["y"]) - moved * shift[1]] == pytest.approx(
                [x, y], abs=0.15
            )
            assert math.cos(float(status["yaw"]) - yaw) > 0.999
    assert rig.get("map_id") == ""

    folder = rig.call(Trigger, "localizer/save_incident").message
    rig.stop()
    poses = replayed(folder, tmp_path)  # with both grids, which are in no other file
    assert poses[0, 1] < 50 and poses[-1, :3] == pytest.approx(rig.listener.poses[-1][:3], abs=0.02)
