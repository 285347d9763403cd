"""What `inspect` finds in whole drives: blockers, and remarks."""

from dataclasses import replace

import numpy as np
import pytest
from flawed_bags import Recorded, later, off

from registration_ros.cli.main import main
from registration_ros.io.cloud_files import write_cloud
from registration_ros.replay.commissioning.streams import Stream
from registration_ros.simulation.sensors import lidar, scanner
from registration_ros.simulation.site import corridor

LASER = scanner()


@pytest.fixture(scope="module")
def recorded():
    return Recorded(LASER)


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        return main(["inspect", *map(str, arguments)]), capsys.readouterr().out

    return run


def frozen(field, since, until):
    held = {}

    def change(seconds, message):
        if not since < seconds < until:
            held[field] = getattr(message, field)
        return message._replace(**held)

    return change


def stepped(by):
    return lambda seconds, message: later(message, by * (seconds > 6))


def missing(since, until):
    return lambda seconds, message: None if since < seconds < until else message


def scaled(_, edge):
    return edge._replace(pose=(1.1 * edge.pose[0], 1.1 * edge.pose[1], *edge.pose[2:]))


def test_a_clean_drive_has_no_remark(recorded, inspect, tmp_path):
    status, printed = inspect(recorded.write(tmp_path / "bag"))
    assert status == 0 and "Remarks" not in printed and "Ready to localize" in printed
    assert "laser: x y z 0.500 0.000 0.300 m" in printed and "/scan (laser): 0.10 s" in printed


@pytest.mark.parametrize(
    ("flaws", "words"),
    [
        ({"scans": frozen("ranges", 8, 10)}, "repeats one cloud"),
        ({"scans": missing(4, 8)}, "no scans on /scan (laser) for 4.0 s from 4.0 s"),
        ({"scans": missing(8, 99)}, "no scans on /scan (laser) for 4.0 s from 8.0 s"),
        ({"scans": missing(4, 8), "wheels": missing(4, 8)}, "the clock stepped or the recorder stalled"),
        ({"scans": stepped(-2), "wheels": stepped(-2)}, "the clock of /scan (laser) steps by -2.0 s at 6.1 s"),
        ({"scans": stepped(30)}, "steps by +30.0 s"),
        ({"wheels": stepped(5)}, "the clock of /tf (base_link) steps by +5.0 s"),
        ({"scans": lambda _, sweep: later(sweep, -1000)}, "set restamp: true"),
        ({"scans": lambda _, sweep: sweep._replace(ranges=0 * sweep.ranges)}, "sees next to nothing"),
        ({"in_tf": {"laser": off(LASER, yaw=180)}}, "laser faces backwards"),
        ({"in_tf": {"laser": off(LASER, roll=180)}}, "laser is upside down"),
    ],
)
def test_blockers(recorded, inspect, tmp_path, flaws, words):
    status, printed = inspect(recorded.write(tmp_path / "bag", **flaws))
    assert status == 1 and words in printed.partition("What would stop localization")[2] and "Ready" not in printed


@pytest.mark.parametrize(
    ("flaws", "words"),
    [
        ({"wheels": frozen("pose", 8, 10)}, "the odometry is frozen"),
        ({"wheels": missing(7, 10)}, "/tf (base_link) is silent for 3.0 s"),
        ({"wheels": scaled}, "distances are 11% too large"),
        ({"scans": lambda seconds, sweep: sweep if round(10 * seconds) % 3 else None}, "scans are missing"),
        ({"scans": lambda _, sweep: later(sweep, 0.06)}, "ms later than the odometry"),
        ({"scans": lambda seconds, sweep: later(sweep, 50 * (seconds == 5))}, "1 of the scans"),
        ({"in_tf": {"laser": off(LASER, yaw=2)}}, "° in yaw from what TF says"),
    ],
)
def test_remarks(recorded, inspect, tmp_path, flaws, words):
    status, printed = inspect(recorded.write(tmp_path / "bag", **flaws))
    assert status == 0 and words in printed.partition("Remarks")[2]


def test_an_outage_that_another_sensor_covers_is_a_remark(inspect, tmp_path):
    recorded = Recorded(LASER, replace(LASER, topic="rear", frame="rear"), seconds=6)
    bag = recorded.write(tmp_path / "bag", scans=lambda t, s: None if t > 2 and s.sensor.frame == "rear" else s)
    status, printed = inspect(bag)
    assert status == 0 and "while another sensor goes on" in printed


def test_a_recorder_that_stalls_is_no_step_of_the_clock():
    stamps = np.delete(np.arange(0, 30, 0.02), np.s_[550:700])  # its queue held one second of four
    arrivals = np.where((stamps > 10) & (stamps < 14), 14.0, stamps)
    assert Stream("/odom", "", arrivals, stamps).clock_step() is None
    assert Stream("/odom", "", arrivals, stamps - 2 * (stamps > 20)).clock_step() == pytest.approx((20, -2), abs=0.05)


def test_whether_a_bag_and_a_map_belong_together(inspect, tmp_path):
    recorded = Recorded(lidar(columns=256), seconds=3)
    bag, start = recorded.write(tmp_path / "bag"), " ".join(map(str, recorded.drive.initial_pose))
    write_cloud(tmp_path / "own.pcd", recorded.drive.site.survey())
    write_cloud(tmp_path / "other.pcd", corridor(length=5).survey())
    status, printed = inspect(bag, "--map", tmp_path / "own.pcd", "--initial-pose", start)
    assert status == 0 and "The bag and the map belong together" in printed
    status, printed = inspect(bag, "--map", tmp_path / "other.pcd")
    assert status == 1 and "do not seem to belong together" in printed
    assert inspect(bag, "--map", tmp_path / "none.pcd")[0] == inspect(tmp_path / "own.pcd", "--map", bag)[0] == 2


def test_a_folder_of_tiles(inspect, tmp_path):
    write_cloud(tmp_path / "a.pcd", np.eye(3))
    write_cloud(tmp_path / "b.pcd", np.eye(3) + 5)
    status, printed = inspect(tmp_path)
    assert status == 0 and "6 finite points" in printed and "x from 0.000 to 6.000" in printed


def test_a_real_bag_that_begins_with_old_messages(shared, inspect):
    assert inspect(shared / "data/recordings/turtlebot/bag")[0] == 0
