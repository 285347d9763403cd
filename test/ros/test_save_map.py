import dataclasses
import shutil
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree
from std_srvs.srv import Empty, Trigger
from vehicle_rig import FIRST_START, Rig

from registration_ros.geometry import se3
from registration_ros.io.cloud_files import read_cloud
from registration_ros.ros import map_job, map_writer
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import scanner
from registration_ros.simulation.site import warehouse


def test_the_node_saves_the_map_that_it_tracks_in_and_tracks_on(tmp_path, ros_home):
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
        poses = len(rig.listener.poses)
        rig.drive_until(lambda: len(rig.listener.poses) > poses + 8)
    (kept,) = (ros_home / "maps").iterdir()  # since the chosen folder cannot be written
    rig.wait(lambda: (kept / "map.pcd").exists(), FIRST_START)


def spans(path, site, drive, began_ns):
    points = se3.transform(drive.truth_at(began_ns), read_cloud(path))
    return len(points) > 100 and np.percentile(cKDTree(site.floor_plan()[:, :2]).query(points[:, :2])[0], 90) < 0.15


def test_no_unsaved_map_is_lost(tmp_path):
    """Not to a new map_path, not to SIGTERM, and not when the process that finishes it is cut off too."""
    site, maps = warehouse(seed=3, moved=0), tmp_path / "maps"
    drive = Drive(site, 120.0, (scanner(),))
    with Rig(drive, map_folder=maps, scan_topics="[scan]") as rig:
        rig.ready().drive_until(lambda: len(rig.listener.poses) >= 25)
        began_ns = round(rig.listener.poses[0][0] * 1e9)
        rig.process.terminate()
        rig.wait(lambda: list(maps.glob(f"*/{map_job.DRIVE}")))
        (first,) = maps.iterdir()
        cut_off = shutil.copytree(first, maps / "cut_off")
        assert [file.name for file in cut_off.iterdir()] == [map_job.DRIVE]
        assert rig.process.wait(30) == 0 and str(first) in rig.log
        rig.wait(lambda: not (first / map_job.DRIVE).exists(), FIRST_START)
        assert spans(first / "map.pcd", site, drive, began_ns)

        rig.listener.poses.clear()
        rig.start()
        rig.ready().drive_until(lambda: len(rig.listener.poses) >= 15)
        again_ns = round(rig.listener.poses[0][0] * 1e9)
        assert rig.set(map_path=str(first / "map.yaml")).successful
        rig.wait(lambda: rig.log.count("saved the map as") == 2, FIRST_START)
        (second,) = set(maps.iterdir()) - {first, cut_off}
        assert spans(cut_off / "map.pcd", site, drive, began_ns) and spans(second / "map.pcd", site, drive, again_ns)
        rig.call(Empty, "reinitialize_global_localization")  # by now the vehicle may have left so small a map
        rig.drive_until(lambda: rig.status["map_version"])
        assert rig.status["map_id"] == f"{first.name}-{rig.status['map_version'][:8]}"
    assert len(list(maps.iterdir())) == 3 and not list(maps.glob(f"*/{map_job.DRIVE}"))


def test_save_map_names_a_piece_that_it_could_not_join(hall, tmp_path):
    with Rig(Drive(hall, 120.0, (scanner(),)), rate=4.0, map_folder=tmp_path, scan_topics="[scan]") as rig:
        rig.ready().drive_until(lambda: len(rig.listener.poses) >= 50)
        rig.use(dataclasses.replace(rig.drive, site=warehouse(seed=8), start=20.0))
        rig.drive_until(lambda: rig.status["localized"] == "false")
        rig.call(Empty, "reinitialize_global_localization")
        poses = len(rig.listener.poses)
        rig.drive_until(lambda: len(rig.listener.poses) >= poses + 40)
        path, *remarks = rig.call(Trigger, "save_map").message.splitlines()
    (piece,) = set(Path(path).parent.glob("*.pcd")) - {Path(path)}
    assert any(piece.stem in remark for remark in remarks), remarks


def test_a_map_that_outgrows_its_memory_ends_and_tracking_goes_on(hall, tmp_path):
    with Rig(Drive(hall, 120.0), map_folder=tmp_path, map_memory=1) as rig:
        rig.ready().drive_until(lambda: "Raise map_memory" in rig.status.get("fault.map_full", ""))
        assert "none is being made" in rig.call(Trigger, "save_map").message
        poses = len(rig.listener.poses)
        rig.drive_until(lambda: len(rig.listener.poses) > poses + 5)
        rig.wait(lambda: not list(tmp_path.glob(f"*/{map_job.DRIVE}")), FIRST_START)
        assert rig.status["localized"] == "true"


def test_a_drive_that_others_could_have_written_is_not_unpickled(tmp_path):
    own, open_to_all = (map_writer.store("a drive", tmp_path) for _ in range(2))
    (open_to_all / map_job.DRIVE).chmod(0o666)
    assert map_writer.unfinished(tmp_path) == [own]
