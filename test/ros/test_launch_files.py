"""With the real `ros2 launch`, where this package is built and sourced."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from awkward_bag import assert_followed, write_awkward_bag
from vehicle_rig import FIRST_START

from registration_ros.ros import runtime
from registration_ros.ros.listener import Listener
from registration_ros.simulation.drive import Drive

CONFIG = Path(__file__).parents[2] / "config"


def installed(package):
    return (
        shutil.which("ros2") and not subprocess.run(["ros2", "pkg", "prefix", package], capture_output=True).returncode
    )


pytestmark = pytest.mark.skipif(not installed("registration_ros"), reason="needs a sourced colcon build of the package")


@contextlib.contextmanager
def watched(*arguments):
    command = ["ros2", "launch", *arguments, "namespace:=truck"]
    with runtime.plain_node("watcher", "truck") as node, subprocess.Popen(command, start_new_session=True) as launch:
        listener = Listener(node)
        try:
            yield launch, node, listener
        finally:
            listener.close()
            # To its whole group, as a terminal does: launch now and then fails to pass a signal on, or to end.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(launch.pid, signal.SIGINT)
                try:
                    launch.wait(5)
                except subprocess.TimeoutExpired:
                    os.killpg(launch.pid, signal.SIGKILL)


@contextlib.contextmanager
def launched(*arguments):
    """Gives the subscriptions and publishers of /truck/localizer, once it has its map."""
    with watched("registration_ros", *arguments) as (launch, node, listener):
        deadline = time.monotonic() + FIRST_START
        while not (listener.status.get("map_id") == "hall" and "no_clouds" in listener.status["faults"]):
            assert launch.poll() is None and time.monotonic() < deadline
            listener.listen(0.1)
        while ("localizer", "/truck") not in node.get_node_names_and_namespaces():  # the graph may lag the topics
            assert time.monotonic() < deadline
            listener.listen(0.1)
        asks = node.get_subscriber_names_and_types_by_node, node.get_publisher_names_and_types_by_node
        yield [set(dict(ask("localizer", "/truck"))) for ask in asks]


def test_on_a_vehicle(hall_map):
    arguments = f"map:={hall_map}", f"params_file:={CONFIG}/lidar_forklift.yaml", "initial_pose:=1 2.5 0 0 0 1"
    with launched("localizer.launch.py", *arguments, "points:=/ouster/points") as (taken, given):
        assert {"/ouster/points", "/truck/odom", "/truck/tf", "/truck/tf_static"} <= taken
        assert "/truck/tf" in given and not {"/tf", "/truck/amcl_pose"} & given


def test_beside_nav2(hall_map):
    with launched("nav2.launch.py", f"map:={hall_map}", "scan:=scan", "map_server:=false") as (taken, given):
        assert {"/truck/scan", "/truck/initialpose"} <= taken and "/truck/points" not in taken
        assert "/truck/amcl_pose" in given


@pytest.mark.parametrize("order", [1, -1])
def test_no_default_leaks_into_a_file_that_is_included_beside_it(order, hall_map, tmp_path):
    (tmp_path / "nav2.yaml").write_text("amcl:\n  ros__parameters:\n    max_particles: 2000\n")
    parts = [
        f'<include file="{CONFIG.parent}/launch/nav2.launch.py"/>',
        f'<arg name="params_file" default="{tmp_path}/nav2.yaml"/>'
        f'<executable cmd="cp $(var params_file) {tmp_path}/read_by_nav2.yaml"/>',
    ]
    (tmp_path / "both.launch.xml").write_text(f"<launch>{''.join(parts[::order])}</launch>")
    arguments = str(tmp_path / "both.launch.xml"), f"map:={hall_map}", "map_server:=false"
    with watched(*arguments) as (launch, _, listener):
        deadline = time.monotonic() + FIRST_START
        while listener.status.get("map_id") != "hall":
            assert launch.poll() is None and time.monotonic() < deadline
            listener.listen(0.1)
    assert (tmp_path / "read_by_nav2.yaml").exists()


def test_a_replay_localizes_and_ends_with_its_bag(hall, hall_map, tmp_path):
    drive = Drive(hall, 8.0)
    write_awkward_bag(drive, tmp_path / "bag")
    arguments = "replay.launch.py", f"bag:=~/{os.path.relpath(tmp_path, Path.home())}/bag", f"map:={hall_map}"
    with watched("registration_ros", *arguments) as (launch, _, listener):
        deadline = time.monotonic() + FIRST_START
        while launch.poll() is None:
            assert time.monotonic() < deadline
            listener.listen(0.1)
    assert_followed(drive, listener)


def test_a_replay_ends_with_its_node(hall, tmp_path, capfd):
    write_awkward_bag(Drive(hall, 1.0), tmp_path / "bag")
    with watched("registration_ros", "replay.launch.py", f"bag:={tmp_path}/bag", "map:=/no/such.pcd") as (launch, *_):
        launch.wait(60)
    assert "no map file" in capfd.readouterr().out
