"""A vehicle has only requirements/node.txt."""

import os
from pathlib import Path

from std_srvs.srv import Trigger
from vehicle_rig import FIRST_START, Rig

from registration_ros.simulation.drive import Drive

TOOLS = ("open3d", "rosbags", "lz4", "backports", "matplotlib", "plotly", "tqdm")


def test_the_node_tracks_and_saves_without_the_tools(hall, hall_map, tmp_path, monkeypatch):
    (tmp_path / "absent").mkdir()
    for name in TOOLS:
        (tmp_path / "absent" / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "absent"), prepend=os.pathsep)
    with Rig(Drive(hall, 60.0), map_folder=tmp_path / "maps") as rig:
        rig.ready().drive_until(lambda: len(rig.listener.poses) >= 15)
        client = rig.node.create_client(Trigger, "save_map")
        rig.wait(client.service_is_ready)
        answer = client.call_async(Trigger.Request())
        rig.wait(answer.done, FIRST_START)
        assert answer.result().success, answer.result().message
        assert Path(answer.result().message.splitlines()[0]).exists()

        assert rig.set(map_path=str(hall_map)).successful
        rig.drive_until(lambda: rig.status["map_id"] == "hall")
        incident = rig.call(Trigger, "localizer/save_incident")
        assert incident.success, incident.message
