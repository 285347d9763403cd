"""`node`, `play` and `demo` as users start them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from vehicle_rig import FIRST_START, Rig

from registration_ros.cli.main import main
from registration_ros.geometry import se3
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import write_recording
from registration_ros.simulation.sensors import lidar

PROJECT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "registration_ros"]


@pytest.mark.parametrize("content", [None, "not a cloud"])
def test_a_bad_map_ends_the_node_with_status_2(content, tmp_path):
    if content:
        (tmp_path / "map.pcd").write_text(content)
    arguments = ["node", "--ros-args", "-p", f"map_path:={tmp_path / 'map.pcd'}"]
    ended = subprocess.run([*COMMAND, *arguments], cwd=PROJECT, capture_output=True, text=True, timeout=FIRST_START)
    (line,) = [line for line in ended.stderr.splitlines() if not line.startswith("[INFO]")]
    assert ended.returncode == 2 and line.startswith("error: ") and "map.pcd" in line


def test_a_map_in_a_section_for_another_node_is_not_passed_over(tmp_path):
    (tmp_path / "truck.yaml").write_text("localizer:\n  ros__parameters:\n    map_path: hall.pcd\n")
    arguments = ["node", "--ros-args", "-r", "__ns:=/truck", "--params-file", tmp_path / "truck.yaml"]
    ended = subprocess.run([*COMMAND, *arguments], cwd=PROJECT, capture_output=True, text=True, timeout=FIRST_START)
    assert ended.returncode == 2 and "/** or /truck/localizer" in ended.stderr


def test_play_loops_a_bag_into_the_node_and_both_end_on_ctrl_c(hall, tmp_path):
    drive = Drive(hall, 3.0)
    write_recording(drive, tmp_path)
    with Rig(drive, map_path=tmp_path / "map.pcd") as rig:
        rig.ready()
        with subprocess.Popen([*COMMAND, "play", tmp_path / "bag", "--rate", "2", "--loop"], cwd=PROJECT) as player:
            try:
                rig.wait(lambda: "clock_jump" in rig.log and len(rig.listener.poses) > 40)
            finally:
                player.send_signal(signal.SIGINT)
        rig.process.send_signal(signal.SIGINT)
        rig.wait(lambda: rig.status["reason"] == "shut down")
        assert (player.returncode, rig.process.wait(10)) == (130, 0)
    for stamp, *pose in rig.listener.poses:
        assert rig.error(round(stamp * 1e9), se3.from_xyz_quaternion(pose)) < 0.1


def test_large_best_effort_clouds_arrive_with_the_shipped_dds_profile(hall, hall_map, tmp_path):
    """Fast DDS reads its profile once in a process, so the driver needs one of its own."""
    profile = str(PROJECT / "config/fastdds.xml")
    environment = {**os.environ, "FASTDDS_DEFAULT_PROFILES_FILE": profile, "FASTRTPS_DEFAULT_PROFILES_FILE": profile}
    drive = Drive(hall, 2.0, (lidar(128, 2048),))
    with Rig(drive, map_path=hall_map, sensor_reliability="best_effort") as rig:
        write_recording(drive, tmp_path)
        rig.ready()
        subprocess.run([*COMMAND, "play", tmp_path / "bag"], cwd=PROJECT, env=environment, check=True, timeout=60)
        statuses = len(rig.listener.statuses)
        rig.wait(lambda: len(rig.listener.statuses) > statuses + 1)
        assert rig.status["missed_scans"] == "0" and rig.listener.poses[-1][0] > drive.start_ns / 1e9 + 1.9


def test_the_demo(tmp_path, capsys):
    assert main(["demo", "--rate", "2", "--picture", str(tmp_path / "demo.png")]) == 0
    printed = capsys.readouterr().out
    assert "lost" in printed.split("carried")[1] and ", 0 wrong" in printed and "found again" in printed
    assert Image.open(tmp_path / "demo.png").size == (900, 360)


def test_the_demo_replaces_no_file_of_the_users(tmp_path, capsys):
    (tmp_path / "mine.png").write_text("mine")
    assert main(["demo", "--picture", str(tmp_path / "mine.png")]) == 2
    assert "--overwrite" in capsys.readouterr().err and (tmp_path / "mine.png").read_text() == "mine"
