"""With the real `ros2 launch`, where this package is built and sourced."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from vehicle_rig import FIRST_START

from registration_ros.ros import runtime
from registration_ros.ros.listener import Listener

CONFIG = Path(__file__).parents[2] / "config"


def installed(package):
    return (
        shutil.which("ros2") and not subprocess.run(["ros2", "pkg", "prefix", package], capture_output=True).returncode
    )


pytestmark = pytest.mark.skipif(not installed("registration_ros"), reason="needs a sourced colcon build of the package")


@contextlib.contextmanager
def launched(*arguments):
    """Gives the subscriptions and publishers of /truck/localizer, once it has its map."""
    command = ["ros2", "launch", "registration_ros", *arguments, "namespace:=truck"]
    with runtime.plain_node("watcher", "truck") as node, subprocess.Popen(command, start_new_session=True) as launch:
        listener, deadline = Listener(node), time.monotonic() + FIRST_START
        try:
            while not (listener.status.get("map_id") == "hall" and "no_clouds" in listener.status["faults"]):
                assert launch.poll() is None and time.monotonic() < deadline
                listener.listen(0.1)
            while ("localizer", "/truck") not in node.get_node_names_and_namespaces():  # the graph may lag the topics
                assert time.monotonic() < deadline
                listener.listen(0.1)
            asks = node.get_subscriber_names_and_types_by_node, node.get_publisher_names_and_types_by_node
            yield [set(dict(ask("localizer", "/truck"))) for ask in asks]
        finally:
            listener.close()
            # To its whole group, as a terminal does: launch now and then fails to pass a signal on, or to end.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(launch.pid, signal.SIGINT)
                try:
                    launch.wait(5)
                except subprocess.TimeoutExpired:
                    os.killpg(launch.pid, signal.SIGKILL)


def test_on_a_vehicle(hall_map):
    arguments = f"map:={hall_map}", f"params_file:={CONFIG}/lidar_forklift.yaml", "initial_pose:=1 2.5 0 0 0 1"
    with launched("localizer.launch.py", *arguments, "points:=/ouster/points") as (taken, given):
        assert {"/ouster/points", "/truck/odom", "/truck/tf", "/truck/tf_static"} <= taken
        assert "/truck/tf" in given and not {"/tf", "/truck/amcl_pose"} & given


def test_beside_nav2(hall_map):
    with launched("nav2.launch.py", f"map:={hall_map}", "scan:=scan", "map_server:=false") as (taken, given):
        assert {"/truck/scan", "/truck/initialpose"} <= taken and "/truck/points" not in taken
        assert "/truck/amcl_pose" in given
