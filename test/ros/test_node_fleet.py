"""Vehicles of different kinds on one network."""

import numpy as np
from PIL import Image
from vehicle_rig import Rig

from registration_ros.geometry import se3
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import scanner
from registration_ros.simulation.site import warehouse


def write_nav2_map(walls, folder):
    cells = np.floor(walls[:, :2] / 0.05).astype(int)
    corner = cells.min(axis=0) - 2
    image = np.full((cells.max(axis=0) + 3 - corner)[::-1], 254, np.uint8)
    image[tuple((cells - corner).T[::-1])] = 0
    Image.fromarray(image[::-1]).save(folder / "floor.pgm")
    lines = ["image: floor.pgm", "resolution: 0.05", f"origin: [{corner[0] * 0.05}, {corner[1] * 0.05}, 0]"]
    (folder / "floor.yaml").write_text("\n".join([*lines, "negate: 0", "occupied_thresh: 0.65", "free_thresh: 0.25"]))
    return folder / "floor.yaml"


def test_two_namespaces_do_not_cross(hall, hall_map, ros_home, tmp_path):
    """A LiDAR with no odometry, and in another building a 2D scanner in a Nav2 map."""
    shed = warehouse(seed=8, moved=0.1)
    floor = write_nav2_map(shed.floor_plan(), tmp_path)
    with (
        Rig(Drive(hall, 120.0), "one", odometry=(), map_path=hall_map) as one,
        Rig(Drive(shed, 120.0, (scanner(),)), "two", map_path=floor, scan_topics="[scan]") as two,
    ):
        one.ready(), two.ready()
        one.wait(lambda: min(len(one.edges), len(two.edges)) > 15, meanwhile=lambda: (one.step(), two.step()))
    for rig, child in ((one, "base_link"), (two, "odom")):
        assert {edge.child for edge in rig.edges} == {child}
        assert not any("second_publisher" in status["faults"] for status in rig.listener.statuses)
        for stamp, *pose in rig.listener.poses:
            assert rig.error(round(stamp * 1e9), se3.from_xyz_quaternion(pose)) < 0.15
        assert (ros_home / f"registration_ros/{rig.namespace}/localizer.pose").is_file()
    assert max(one.error(edge.stamp_ns, se3.from_xyz_quaternion(edge.pose)) for edge in one.edges) < 0.15
