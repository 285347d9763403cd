import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import Imu
from std_srvs.srv import Empty, Trigger
from vehicle_rig import Rig, replayed

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io import incident
from registration_ros.io.cloud_files import read_cloud, write_cloud
from registration_ros.localization.messages import Transform
from registration_ros.replay.incident import Incident
from registration_ros.ros import runtime
from registration_ros.ros.conversions import pose_message
from registration_ros.ros.tape import TF_STATIC, MapUsed, Tape
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import serialized, tf_message
from registration_ros.simulation.sensors import lidar


def test_a_stop_is_recorded_and_its_replay_stops_there_too(hall, hall_map, tmp_path, capsys):
    """The clouds are too large to keep whole, and the node has run for longer than the recording reaches back."""
    drive, site_map = Drive(hall, 120.0, (lidar(16, 1024),)), tmp_path / "hall.pcd"
    site_map.write_bytes(hall_map.read_bytes())
    with (
        Rig(drive, "truck", odometry=("tf",), map_path=site_map, incident_folder=tmp_path / "kept") as rig,
        rig.ready().publisher(PoseWithCovarianceStamped, "initialpose") as clicks,
        rig.publisher(Imu, "imu") as imu,
    ):
        rig.track()
        rig.rate = 20.0
        for _ in range(330):
            rig.step()
            rig.wait(lambda: rig.listener.poses[-1][0] > rig.now_ns / 1e9 - 0.2)  # in step, however slow the machine
        rig.rate = 4.0
        imu.publish(Imu())
        carried_ns = rig.now_ns
        rig.carry(35.0)
        rig.drive_until(lambda: "stop: " in rig.log)
        click = PoseWithCovarianceStamped()
        click.header.frame_id, click.header.stamp = "map", runtime.time_message(rig.now_ns)
        click.pose.pose = pose_message(rig.drive.truth_at(rig.now_ns))
        clicks.publish(click)
        rig.drive_until(lambda: rig.status["localized"] == "true")
        folder = Path(re.search(r"WARN.*stop: .* at x .*, lost: .*recording to (.*)\)", rig.log)[1])
        rig.drive_until(folder.exists)
    assert list(folder.parent.iterdir()) == [folder]

    with AnyReader([folder], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as bag:
        assert set(bag.topics) == {"/truck/points", "/truck/imu", "/tf", "/tf_static", "/initialpose"}
        assert (bag.start_time - carried_ns) / 1e9 == pytest.approx(-30, abs=1.5)
        assert (bag.end_time - carried_ns) / 1e9 > 10
        for connection, _, raw in bag.messages():
            bag.deserialize(raw, connection.msgtype)
    stop = json.loads((folder / incident.FACTS).read_text())["stops"][0]
    assert stop["place"][:2] == pytest.approx(drive.truth_at(carried_ns)[:2, 3], abs=0.3)

    poses, live = replayed(folder, tmp_path / "out"), np.array(rig.listener.poses)
    said = capsys.readouterr().out
    assert re.search(f"node stopped on {re.escape(stop['time'])}.*\n.*replay stops there too.*lost", said), said
    before = poses[poses[:, 0] < carried_ns / 1e9]
    assert before[0, 0] < carried_ns / 1e9 - 27 and poses[-1, 0] > carried_ns / 1e9 + 9
    twins = live[np.abs(live[:, :1] - before[-50:, 0]).argmin(axis=0)]
    assert before[-50:] == pytest.approx(twins, rel=0, abs=0.01)

    write_cloud(site_map, read_cloud(site_map)[1:])
    recorded = Incident.at(folder)
    with pytest.raises(InputError, match=r"has changed since.*--map"):
        recorded.load_map(recorded.settings)
    assert recorded.load_map(recorded.settings.updated({"map_path": str(hall_map)})) is not None
    (folder / incident.FACTS).write_text('{"format": 1}')
    with pytest.raises(InputError, match="it has no 'stops'"):
        Incident.at(folder)


def test_a_request_and_an_outage_are_reproduced_after_the_node_has_ended(hall, hall_map, tmp_path, capsys):
    with Rig(Drive(hall, 120.0), map_path=hall_map, incident_folder=tmp_path / "kept", save_pose="false") as rig:
        rig.ready().track()
        answer = rig.call(Trigger, "localizer/save_incident")
        rig.call(Empty, "reinitialize_global_localization")
        rig.wait(lambda: "stop: " in rig.log and rig.status["localized"] == "false")
        rig.track(10)
        rig.drive_until(lambda: rig.log.count("stop: ") == 2, lambda message: message.topic != "points" and message)
    assert answer.success
    replayed(answer.message, tmp_path / "out")
    said = capsys.readouterr().out
    assert said.count("the replay stops there too") == 2 and said.count("waiting: no clouds arrive") == 2, said


def test_the_tape_is_bounded_and_remembers_what_fell_off_it():
    clock, changed = iter([0, 0, 500, 600, *range(100, 1000)]), Settings(max_range=20.0)
    tape = Tape(lambda: next(clock), Settings(), MapUsed("", "", "", None), 10_000)
    mount = Transform("base_link", "lidar", 0, (0.0, 0.0, 2.0, 0.0, 0.0, 0.0, 1.0))
    tape.add(TF_STATIC, serialized(0, "tf_static", tf_message(mount)).data, 100)
    tape.add("", changed)
    tape.add("/points", b"", 0)
    tape.forget_before(400)  # what came before the clock began is not old
    assert len(tape.copy()[1]) == 3
    for _ in range(100):
        tape.add("/points", bytes(1000), 1000)
    opening, entries = tape.copy()
    assert (opening.settings, opening.statics, opening.under_way) == (changed, {"lidar": mount}, True)
    assert 8000 < sum(entry[1] for entry in entries) <= 10_000
    assert [entry[0] for entry in entries] == list(range(699 - len(entries), 699))  # though the clock jumped back


def test_only_the_oldest_untouched_incidents_make_room(tmp_path):
    names = ["important", *(f"2025-01-0{day}_08-00-00_localizer" for day in range(1, 6)), ".2025-01-01_09-00-00_a.part"]
    for age, name in enumerate(names):
        (tmp_path / name).mkdir()
        (tmp_path / name / incident.FACTS).write_bytes(bytes(100))
        if age == 1:
            (tmp_path / name / "notes.txt").touch()
        os.utime(tmp_path / name, (age, age))
    (tmp_path / "2025-01-01_07-00-00.txt").touch()
    incident.make_room(tmp_path, 250)
    assert {path.name for path in tmp_path.iterdir()} == {*names[:2], *names[4:6], "2025-01-01_07-00-00.txt"}
