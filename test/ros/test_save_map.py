from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree
from std_srvs.srv import Empty, Trigger
from vehicle_rig import FIRST_START, Rig

from registration_ros.geometry import se3
from registration_ros.io.cloud_files import read_cloud
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.site import warehouse


def test_the_node_saves_the_map_that_it_tracks_in_and_tracks_on(tmp_path):
    site = warehouse(seed=3, moved=0)
    drive = Drive(site, seconds=120)
    (tmp_path / "file").touch()
    with Rig(drive, map_folder=tmp_path / "maps") as rig:
        rig.ready()
        refusal = rig.call(Trigger, "save_map")
        assert not refusal.success and "no scan has been tracked" in refusal.message
        rig.drive_until(lambda: len(rig.listener.poses) >= 15)
        began = round(rig.listener.poses[0][0] * 1e9)
        rig.call(Empty, "reinitialize_global_localization")  # begins a new local map, which must not cost the old one
        rig.drive_until(lambda: len(rig.listener.poses) >= 25)

        answer, before = rig.node.create_client(Trigger, "save_map"), len(rig.listener.poses)
        rig.wait(answer.service_is_ready)
        answer = answer.call_async(Trigger.Request())
        rig.drive_until(lambda: answer.done() or len(rig.listener.poses) > before + 20)
        rig.wait(answer.done, FIRST_START)
        assert answer.result().success, answer.result().message
        assert len(rig.listener.poses) > before + 3

        path = Path(answer.result().message)
        assert sorted(file.name for file in path.parent.iterdir()) == ["map.pcd", "map.pgm", "map.yaml"]
        points = se3.transform(drive.truth_at(began), read_cloud(path))
        assert len(points) > 20_000
        assert np.percentile(cKDTree(site.survey()).query(points[::20])[0], 95) < 0.15

        assert rig.set(map_folder=str(tmp_path / "file")).successful
        refusal = rig.call(Trigger, "save_map")
        assert not refusal.success and "cannot write" in refusal.message
