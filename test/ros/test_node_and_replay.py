import numpy as np
import pytest
from vehicle_rig import Rig

from registration_ros.cli.main import main
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import write_recording


@pytest.mark.parametrize(("with_map", "tolerance"), [(False, 2e-6), (True, 2e-3)])
def test_the_node_and_replay_give_the_same_poses(hall, tmp_path, with_map, tolerance):
    """To the file's last digit, except that a search on the node's worker answers a scan or more later."""
    drive = Drive(hall, 4.0, speed=2.5, start=12.0)
    write_recording(drive, tmp_path, odometry=("tf",))
    settings = {"map_path": tmp_path / "map.pcd"} if with_map else {"map_memory": 0}
    options = ["--map", str(tmp_path / "map.pcd")] if with_map else []
    assert main(["localize", str(tmp_path / "bag"), "--out", str(tmp_path / "out"), *options]) == 0
    replayed = np.loadtxt(tmp_path / "out/trajectory.tum")

    with Rig(drive, odometry=("tf",), **settings) as rig:
        poses = rig.ready().listener.poses
        for _ in range(drive.scans):
            rig.step()
            if poses or not with_map:  # in step, so that a slow machine drops no scan
                rig.wait(lambda: poses and poses[-1][0] > rig.now_ns / 1e9 - 0.1)
    assert len(poses) >= (15 if with_map else drive.scans)
    assert np.array(poses) == pytest.approx(replayed[-len(poses) :], rel=0, abs=tolerance)
