import importlib.util

import pytest

from registration_ros.io.cloud_files import write_cloud
from registration_ros.ros.isolation import private_graph
from registration_ros.simulation.site import warehouse

if importlib.util.find_spec("rclpy") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="module", autouse=True)
def ros_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("ros_home")
    with private_graph(home):
        yield home


@pytest.fixture(scope="session")
def hall():
    return warehouse(seed=3)


@pytest.fixture(scope="session")
def hall_map(hall, tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "hall.pcd"
    write_cloud(path, hall.survey())
    return path
