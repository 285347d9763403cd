"""`localize` and `inspect` on simulated bags, against the drive's truth."""

import csv
import dataclasses
import json

import numpy as np
import pytest
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from registration_ros.cli.main import main
from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry.se3 import to_xyz_rpy
from registration_ros.io.bag import Bag
from registration_ros.io.cloud_files import write_cloud
from registration_ros.localization.messages import Transform
from registration_ros.replay.driver import Replay
from registration_ros.simulation import recording
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.scoring import score
from registration_ros.simulation.sensors import lidar
from registration_ros.simulation.site import warehouse

TYPES = get_typestore(Stores.ROS2_JAZZY)


@pytest.fixture(scope="module")
def drive():
    return Drive(warehouse(seed=3), seconds=3)


@pytest.fixture(scope="module")
def messages(drive):
    return list(recording.messages(drive))


@pytest.fixture(scope="module")
def map_path(drive, tmp_path_factory):
    write_cloud(path := tmp_path_factory.mktemp("site") / "map.pcd", drive.site.survey())
    return path


@pytest.fixture
def write_bag(tmp_path):
    def write(messages):
        path = tmp_path / f"bag<b>{len(list(tmp_path.iterdir()))}"
        with Writer(path, version=8) as bag:
            known = {}
            for arrival_ns, topic, kind, data in messages:
                if topic not in known:
                    definition = {"typestore": TYPES} if kind in TYPES.types else {"msgdef": "", "rihs01": "RIHS01_0"}
                    known[topic] = bag.add_connection(f"/{topic}", kind, **definition)
                bag.write(known[topic], arrival_ns, data)
        return str(path)

    return write


@pytest.fixture
def localize(drive, map_path, write_bag, tmp_path):
    def run(messages, *options, status=0, start=0.0):
        pose = "; ".join(map(str, to_xyz_rpy(drive.truth_at(drive.start_ns + round(start * 1e9)))))
        options = "--map", map_path, "--initial-pose", pose, "--start", start, "--out", tmp_path / "out", *options
        assert main(["localize", write_bag(messages), *map(str, options)]) == status
        return json.loads((tmp_path / "out/summary.json").read_text())

    return run


def assert_tracked(drive, out, scans):
    result = score(np.loadtxt(out / "trajectory.tum"), drive.truth(), scans)
    assert result.coverage >= 0.85 and result.worst < 0.05


def on_own_clock(messages):
    for message in messages:
        if message.topic == "points":
            message = message._replace(data=message.data[:4] + (500).to_bytes(4, "little") + message.data[8:])
        yield message


def test_every_output_and_the_same_again(drive, messages, localize, tmp_path):
    summary, out = localize(messages), tmp_path / "out"
    assert_tracked(drive, out, drive.scans)
    rows = list(csv.DictReader((out / "scans.csv").read_text().splitlines()))
    assert list(rows[0])[:7] == ["stamp", "state", "reason", "fitness", "rmse", "iterations", "ms"]
    trajectory = (out / "trajectory.tum").read_text()
    trusted = [row["stamp"] for row in rows if row["state"] in ("tracking", "degraded")]
    assert trusted == [line.split()[0] for line in trajectory.splitlines()]
    assert (summary["scans"], summary["trusted"]) == (drive.scans, len(trusted))
    assert 0 < summary["median_ms"] <= summary["p99_ms"] and summary["setup_s"] > 0
    page = (out / "report.html").read_text()
    assert "bag&lt;b&gt;" in page and "bag<b>" not in page

    # Another localizer's answer is in this bag too, and the settings are those saved by the first run.
    stale = Transform("map", "base_link", drive.start_ns, (9.0, 9.0, 0.0, 0.0, 0.0, 0.0, 1.0))
    extra = [
        recording.serialized(m.arrival_ns, "tf", recording.tf_message(stale._replace(stamp_ns=m.arrival_ns)))
        for m in messages[::9]
    ]
    localize(messages + extra, "--config", out / "settings_used.yaml")
    assert (out / "trajectory.tum").read_text() == trajectory


def test_a_stretch_keeps_the_static_transforms_and_survives_a_bad_scan(drive, messages, localize, tmp_path):
    spoilt = [m for m in messages if m.topic == "points"][15]
    summary = localize(
        [m._replace(data=m.data[:999]) if m is spoilt else m for m in messages], "--duration", 1.5, start=1
    )
    assert summary["scans"] == 15 and "bad_cloud" in summary["faults"]
    assert_tracked(drive, tmp_path / "out", 15)


def test_an_outage_to_the_end_is_a_stop_and_a_reference_gives_the_errors(drive, messages, localize, tmp_path, capsys):
    messages = [m for m in messages if m.topic != "points" or m.arrival_ns < drive.start_ns + 1.55e9]
    np.savetxt(tmp_path / "truth.tum", drive.truth())
    summary = localize(messages, "--truth", tmp_path / "truth.tum")
    (stop,) = summary["stop_list"]
    assert stop["outage"] and stop["seconds"] == pytest.approx(1.5, abs=0.2) and "1 stop" in capsys.readouterr().out
    assert summary["truth"]["poses"] == summary["trusted"] and summary["truth"]["sideways_m"]["worst"] < 0.05
    assert summary["map_hash"] in (tmp_path / "out/report.html").read_text()

    np.savetxt(tmp_path / "truth.tum", drive.truth() + 60 * np.eye(8)[0])
    summary = localize(messages, "--truth", tmp_path / "truth.tum", "--duration", 1.5, status=2)
    assert summary["stops"] == 0 and "covers no pose" in capsys.readouterr().err


def test_a_sensor_on_its_own_clock(drive, messages, localize, write_bag, tmp_path, capsys):
    messages = list(on_own_clock(messages))
    assert localize(messages, status=1)["trusted"] == 0
    assert main(["inspect", write_bag(messages)]) == 1
    assert "set restamp: true" in capsys.readouterr().out
    (tmp_path / "p.yaml").write_text("restamp: true")
    localize(messages, "--config", tmp_path / "p.yaml")
    assert_tracked(drive, tmp_path / "out", drive.scans)


def test_a_map_in_feet_gets_the_blame(drive, messages, write_bag, tmp_path, capsys):
    write_cloud(tmp_path / "feet.pcd", drive.site.survey() / 0.3048)
    assert main(["localize", write_bag(messages), "--map", str(tmp_path / "feet.pcd"), "--out", str(tmp_path)]) == 1
    assert "the map is in feet" in capsys.readouterr().err


def test_bare_clouds_with_no_map(drive, messages, write_bag, tmp_path):
    assert main(["localize", write_bag(m for m in messages if m.topic == "points"), "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["base_frame"] == drive.sensors[0].frame
    path = np.loadtxt(tmp_path / "trajectory.tum")
    ends = [drive.truth_at(round(stamp * 1e9))[:3, 3] for stamp in path[[0, -1], 0]]
    assert np.linalg.norm(path[-1, 1:4] - path[0, 1:4]) == pytest.approx(np.linalg.norm(ends[1] - ends[0]), abs=0.2)


def test_one_topic_is_chosen_for_each_sensor(drive, write_bag):
    rear = dataclasses.replace(lidar(), topic="rear/points", frame="rear")
    messages = list(recording.messages(Drive(drive.site, seconds=0.5, sensors=(lidar(), rear))))
    messages += [m._replace(topic="points_filtered") for m in messages if m.topic == "points"]
    with Bag(write_bag(messages)) as bag:
        assert Replay(bag, Settings()).settings.cloud_topics == ("/points", "/rear/points")
    with Bag(write_bag(m for m in messages if "points" in m.topic)) as bag, pytest.raises(InputError, match="--topic"):
        Replay(bag, Settings())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--topic", "lidar"], "name one of /points"),
        (["--map", "missing.pcd"], "missing.pcd"),
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--initial-pose", "-1,2,3"], "x y z roll pitch yaw"),
        (["--start", "99"], "between 0 and"),
        (["--duration", "nan"], "above 0"),
        (["--out", f"{__file__}/out"], "cannot write"),
        (["--speed", "2"], "--help"),
    ],
)
def test_bad_input_is_one_line_and_status_2(messages, write_bag, tmp_path, capsys, options, words):
    assert main(["localize", write_bag(messages[:60]), "--out", str(tmp_path / "out"), *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m, "Ready to localize base_link with /points and odometry from TF"),
        (lambda m: None if m.topic == "tf_static" else m, "record /tf_static"),
        (lambda m: None if m.topic == "points" else m, "no PointCloud2 or LaserScan"),
        (lambda m: m._replace(type="livox_ros_driver2/msg/CustomMsg") if m.topic == "points" else m, "xfer_format"),
    ],
)
def test_inspect_says_what_would_stop_a_bag(messages, write_bag, capsys, change, words):
    assert main(["inspect", write_bag(filter(None, map(change, messages)))]) == (not words.startswith("Ready"))
    assert words in capsys.readouterr().out


def test_inspect_a_cloud(tmp_path, capsys):
    write_cloud(tmp_path / "a.ply", np.array([[1, 2, 3], [4, 5, 6], [np.nan, 0, 0]]))
    assert main(["inspect", str(tmp_path / "a.ply")]) == 0
    printed = capsys.readouterr().out
    assert "2 finite points of 3" in printed and "y from 2.000 to 5.000" in printed


def test_inspect_a_real_ros1_mcap(shared, capsys):
    assert main(["inspect", str(shared / "data/messages/ouster_ros1.mcap")]) == 0
    printed = capsys.readouterr().out
    assert "64 x 2048 points" in printed and "t in nanoseconds" in printed and "os1_lidar (static)" in printed
