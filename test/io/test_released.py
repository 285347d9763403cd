"""Files as version 0.1.0 wrote or shipped them must go on opening, whole. Never write those in released/ again."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from registration_ros.config.settings import Settings
from registration_ros.geometry.se3 import to_xyz_rpy
from registration_ros.io.cloud_files import read_cloud
from registration_ros.io.maps import load_map
from registration_ros.io.occupancy import read_grid_file, wall_points
from registration_ros.io.parameters import read_node_arguments, read_settings
from registration_ros.io.saved_pose import load_pose

SMALL = Path(__file__).parent / "released"
PARAMETERS = ["depth_camera.yaml", "lidar_forklift.yaml", "scanner_2d.yaml", "settings_used.yaml"]


@pytest.fixture(params=["small", "shared"])
def released(request):
    return SMALL if request.param == "small" else request.getfixturevalue("shared") / "data/released/2d7f3f7"


@pytest.mark.parametrize("name", PARAMETERS)
def test_every_value_of_a_parameter_file_arrives(released, name):
    written = yaml.safe_load((released / name).read_text())["/**"]["ros__parameters"]
    in_node = read_node_arguments(["--ros-args", "--params-file", str(released / name)]).configuration.localizer
    assert read_settings(released / name) == in_node == Settings(**written) != Settings()


def test_the_cloud_and_the_grid_show_one_room():
    points, walls = read_cloud(SMALL / "map.pcd"), wall_points(read_grid_file(SMALL / "map.yaml"))
    assert (len(points), len(walls)) == (279, 180)
    np.testing.assert_allclose([points.min(0), points.max(0)], [(0, 0, 0), (2.5, 2, 1.25)])
    np.testing.assert_allclose([walls.min(0), walls.max(0)], [(0, 0, 0), (2.5, 2, 0)], atol=1e-9)


@pytest.mark.parametrize(("name", "pose"), [("map.pcd", "cloud.pose"), ("map.yaml", "grid.pose")])
def test_a_saved_pose_still_belongs_to_its_map(name, pose):
    T_map_base = load_pose(SMALL / pose, load_map(SMALL / name, Settings()).identity)
    np.testing.assert_allclose(to_xyz_rpy(T_map_base), [1.25, 0.5, 0, 0, 0, 0.75])


@pytest.mark.parametrize(
    ("name", "points", "walls"), [("map_2d/map.yaml", 2454, 2389), ("map_3d/map.pcd", 165_916, 3059)]
)
def test_the_maps_of_real_drives(shared, name, points, walls):
    folder = (path := shared / "data/released/2d7f3f7" / name).parent
    assert len(read_cloud(folder / "map.pcd")) == points
    assert len(wall_points(read_grid_file(folder / "map.yaml"))) == walls
    assert load_pose(folder / "localizer.pose", load_map(path, Settings()).identity) is not None
