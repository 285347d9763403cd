"""The node and the player as replay.launch.py starts them."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from awkward_bag import assert_followed, write_awkward_bag
from vehicle_rig import FIRST_START

from registration_ros.cli.launch_plans import REPLAY, replay_plan
from registration_ros.cli.main import main
from registration_ros.geometry import se3
from registration_ros.ros import runtime
from registration_ros.ros.isolation import node_process
from registration_ros.ros.listener import Listener
from registration_ros.simulation.drive import Drive

DEFAULTS = {name: default for name, (default, _) in REPLAY.items()}


@pytest.fixture(scope="module")
def recorded(hall, tmp_path_factory):
    drive, bag = Drive(hall, 4.0), tmp_path_factory.mktemp("awkward") / "bag"
    write_awkward_bag(drive, bag)
    return drive, bag


def test_an_awkward_bag_is_localized_in_a_namespace(recorded, hall_map, tmp_path):
    drive, bag = recorded
    start = " ".join(map(str, se3.to_xyz_rpy(drive.truth_at(drive.start_ns))))
    plan, play = replay_plan(DEFAULTS | {"bag": str(bag), "map": str(hall_map), "initial_pose": start}, "truck")
    (tmp_path / "node.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": plan.parameters}}))
    remapped = [word for rule in [("__ns", "/truck"), *plan.remappings] for word in ("-r", ":=".join(rule))]
    command = [sys.executable, "-m", "registration_ros", *play, "--ros-args", "-r", "__ns:=/truck"]
    with (
        subprocess.Popen(command, cwd=Path(__file__).parents[2]) as player,
        node_process([*remapped, "--params-file", str(tmp_path / "node.yaml")], tmp_path / "log") as process,
        runtime.plain_node("watcher", "truck") as node,
    ):
        listener, deadline = Listener(node), time.monotonic() + FIRST_START
        while player.poll() is None and process.poll() is None and time.monotonic() < deadline:
            listener.listen(0.1)
        listener.close()
        player.terminate()
    assert player.returncode == 0, (tmp_path / "log").read_text()
    assert_followed(drive, listener)


def test_a_bag_that_is_in_the_namespace_already_stays_there(recorded):
    plan, play = replay_plan(DEFAULTS | {"bag": str(recorded[1]), "namespaced_tf": "false"}, "r1")
    assert (plan.parameters["cloud_topics"], plan.parameters["odom_topic"]) == (["lidar/cloud"], "wheels")
    assert {"--topic=/r1/lidar/cloud:=lidar/cloud", "--topic=/r1/tf:=/tf"} <= set(play)
    assert not any("cmd_vel" in word for word in play)


def test_play_names_the_topics_that_a_bag_has(recorded, capsys):
    assert main(["play", str(recorded[1]), "--topic", "/points"]) == 2
    assert "/r1/lidar/cloud" in capsys.readouterr().err
