"""`calibrate` on simulated drives, against the true mounts."""

import json
import math
import shlex
from dataclasses import replace

import numpy as np
import pytest
from flawed_bags import Recorded, later, off

from registration_ros.cli.main import main
from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.io.bag import Bag
from registration_ros.io.cloud_files import write_cloud
from registration_ros.replay.commissioning.hand_eye import solve
from registration_ros.replay.commissioning.spans import Spans
from registration_ros.replay.commissioning.streams import read_streams
from registration_ros.replay.commissioning.tracks import Adjustment, follow
from registration_ros.replay.driver import Replay
from registration_ros.simulation.sensors import lidar, scanner

FRONT = replace(scanner(), mount=(0.6, 0.4, 0.3, 0.0, 0.0, math.pi / 4))
REAR = replace(scanner(), frame="<rear>", mount=(-0.6, -0.4, 0.3, 0.0, 0.0, -3 * math.pi / 4))


@pytest.fixture(scope="module")
def front():
    return Recorded(FRONT)


@pytest.fixture(scope="module")
def roof():
    return Recorded(lidar(columns=256))


@pytest.fixture
def calibrate(tmp_path):
    def run(bag, *options, status=0):
        assert main(["calibrate", bag, "--out", str(tmp_path / "out"), *map(str, options)]) == status
        return json.loads((tmp_path / "out/calibration.json").read_text())

    return run


def assert_found(found, sensor, time_offset=0.0):
    metres, radians = se3.separation(se3.from_xyz_rpy(found["mount"]), se3.from_xyz_rpy(sensor.mount))
    assert metres < 0.01 and math.degrees(radians) < 0.1 and abs(found["time_offset"] - time_offset) < 0.003
    assert np.all(np.abs(np.subtract(found["mount"], sensor.mount)[:2]) <= found["mount_uncertainty"][:2])


def test_a_crooked_and_late_lidar(roof, calibrate, tmp_path, capsys):
    (sensor,) = roof.drive.sensors
    in_tf = {"lidar": off(sensor, 0.04, -0.03, 0.02, 0.5, -1.0, 1.5)}
    found = calibrate(roof.write(tmp_path / "bag", in_tf, lambda _, sweep: later(sweep, 0.04)))
    assert_found(found["sensors"]["lidar"], sensor, -0.04)
    assert found["sensors"]["lidar"]["mount_in_tf"] == pytest.approx(in_tf["lidar"], abs=1e-5)
    assert found["wheels"]["scale_error"] == pytest.approx(roof.drive.wheel_scale - 1, abs=0.003)
    assert found["wheels"]["veer"] == pytest.approx(roof.drive.wheel_veer, abs=0.001)
    assert found["wheels"]["turn_error"] == pytest.approx(0, abs=0.005)

    (line,) = [line for line in capsys.readouterr().out.splitlines() if "static_transform_publisher" in line]
    words = shlex.split(line)[4:]
    assert words[-4:] == ["--frame-id", "base_link", "--child-frame-id", "lidar"]
    assert [float(word) for word in words[1:12:2]] == pytest.approx(found["sensors"]["lidar"]["mount"], abs=1e-4)


def test_a_base_above_the_floor_keeps_its_height(roof, calibrate, tmp_path):
    bag = roof.write(tmp_path / "bag", {"lidar": off(roof.drive.sensors[0], z=-0.15)})
    found = calibrate(bag, "--duration", 4)["sensors"]["lidar"]
    assert found["mount"][2] == pytest.approx(1.85) and "z" in found["not_shown"]
    assert "--base-height" in found["advice"][-1]
    found = calibrate(bag, "--duration", 4, "--base-height", 0.1)["sensors"]["lidar"]
    assert found["mount"][2] == pytest.approx(1.9, abs=0.005)


def test_in_a_map(roof, calibrate, tmp_path):
    (sensor,), start = roof.drive.sensors, " ".join(map(str, roof.drive.initial_pose))
    write_cloud(tmp_path / "map.pcd", roof.drive.site.survey())
    bag = roof.write(tmp_path / "bag", {"lidar": off(sensor, y=0.03, yaw=-1.0)})
    assert_found(calibrate(bag, "--map", tmp_path / "map.pcd", "--initial-pose", start)["sensors"]["lidar"], sensor)


def test_two_scanners_on_one_topic(calibrate, tmp_path):
    in_tf, late = {"laser": off(FRONT, 0.03, 0.02, yaw=1), "<rear>": off(REAR, -0.02, 0.04, yaw=-2)}, {"<rear>": -0.03}
    bag = Recorded(FRONT, REAR).write(tmp_path / "bag", in_tf, lambda _, s: later(s, late.get(s.sensor.frame, 0.05)))
    found = calibrate(bag)["sensors"]
    assert_found(found["laser"], FRONT, -0.05)
    assert_found(found["<rear>"], REAR, 0.03)
    assert found["laser"]["not_shown"] == ["z", "roll", "pitch"] and not found["laser"]["rays_reversed"]
    assert "<rear>" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("wrong", [{"yaw": 180}, {"yaw": 90}, {"roll": 180}])
def test_a_scanner_that_faces_another_way(front, calibrate, tmp_path, wrong):
    assert_found(calibrate(front.write(tmp_path / "bag", {"laser": off(FRONT, **wrong)}))["sensors"]["laser"], FRONT)


def test_rays_that_are_listed_last_first(calibrate, tmp_path):
    recorded = Recorded(replace(FRONT, times=FRONT.times[::-1]))
    found = calibrate(recorded.write(tmp_path / "bag", scans=lambda _, sweep: sweep._replace(sensor=FRONT)))
    assert found["sensors"]["laser"]["rays_reversed"]
    assert_found(found["sensors"]["laser"], FRONT)


def test_a_straight_drive_leaves_the_position_as_it_is(calibrate, tmp_path, capsys):
    in_tf = {"laser": off(FRONT, 0.03, 0.02, yaw=1)}
    found = calibrate(Recorded(FRONT, seconds=6, start=2).write(tmp_path / "bag", in_tf))
    laser = found["sensors"]["laser"]
    assert laser["mount"][:2] == pytest.approx(in_tf["laser"][:2]) and laser["mount_uncertainty"][:2] == [None, None]
    assert laser["mount"][5] == pytest.approx(FRONT.mount[5], abs=laser["mount_uncertainty"][5])
    assert found["wheels"]["turn_error_uncertainty"] is None and "drive more turns" in capsys.readouterr().out


def test_a_drive_that_shows_nothing_gives_no_tf_line(front, calibrate, tmp_path, capsys):
    found = calibrate(front.write(tmp_path / "bag"), "--duration", 1, status=1)["sensors"]["laser"]
    assert found["mount"] == found["mount_in_tf"] and "static_transform" not in capsys.readouterr().out


def test_a_sensor_that_is_knocked_on_the_way_is_refused(front, calibrate, tmp_path):
    def knocked(seconds, sweep):
        return sweep._replace(ranges=np.roll(sweep.ranges, 16 * (seconds > 6), axis=1))

    found = calibrate(front.write(tmp_path / "bag", scans=knocked), status=1)
    assert "turned by 6°" in found["sensors"]["laser"]["problem"]


@pytest.mark.parametrize(
    ("flaws", "words"),
    [
        ({"wheels": lambda *_: None}, "no odometry"),
        ({"scans": lambda seconds, sweep: later(sweep, -3 * (seconds > 6))}, "steps by -3.0 s"),
        ({"scans": lambda _, sweep: sweep._replace(sensor=REAR)}, "does not link <rear>"),
    ],
)
def test_a_bag_that_cannot_serve_is_refused(front, tmp_path, capsys, flaws, words):
    assert main(["calibrate", front.write(tmp_path / "bag", **flaws), "--out", str(tmp_path / "out")]) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "out/calibration.json").exists()


def test_the_halves_of_a_real_log_agree(shared, calibrate):
    bag = str(shared / "data/recordings/csail/bag")
    first, second = (calibrate(bag, option, 198)["sensors"]["laser"] for option in ("--duration", "--start"))
    for k in (0, 1, 5):
        assert (
            abs(first["mount"][k] - second["mount"][k]) < first["mount_uncertainty"][k] + second["mount_uncertainty"][k]
        )
    apart = abs(first["time_offset"] - second["time_offset"])
    assert apart < first["time_offset_uncertainty"] + second["time_offset_uncertainty"] < 0.06


def test_a_real_log_gives_one_answer_wherever_tf_and_the_stamps_begin(shared):
    with Bag(shared / "data/recordings/intel/bag") as bag:
        replay = Replay(bag, Settings(), duration=300)
        (stream,) = read_streams(replay).sensors
        first, second = (
            solve(Spans(follow(replay, stream, adjustment, lambda items, _: items)))
            for adjustment in (Adjustment(), Adjustment(se3.from_xyz_rpy([0.16, 0, 0, 0, 0, 0]), -0.2))
        )
    assert np.all(np.abs(first.values - second.values) < first.uncertainty + second.uncertainty)
    assert first.uncertainty[0] < 0.02 and first.uncertainty[6] < 0.05
