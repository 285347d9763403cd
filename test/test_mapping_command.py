"""`map` on simulated bags: its files, updating, and what it refuses."""

import csv
import dataclasses
import errno
import json
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial import cKDTree

from registration_ros.cli.main import main
from registration_ros.geometry import se3
from registration_ros.io.cloud_files import read_cloud, write_cloud
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import write_recording
from registration_ros.simulation.scoring import score
from registration_ros.simulation.sensors import lidar, scanner
from registration_ros.simulation.site import Scene, Site, corridor, warehouse

SITE = warehouse(seed=7, moved=1.0, rows=1, bays=5)
SURVEYED = dataclasses.replace(SITE, today=SITE.surveyed)
FILES = ["map.pcd", "map.pgm", "map.yaml", "report.html", "scans.csv", "settings_used.yaml", "summary.json"]


def bag_of(drive, folder, **options):
    with mock.patch.object(Site, "survey", lambda _: np.zeros((1, 3))):  # slow, and these tests make their own maps
        write_recording(drive, folder, **options)
    return str(folder / "bag")


def frame_of(drive, out):
    """T_truth_map, from the first pose."""
    stamp, *pose = np.loadtxt(out / "trajectory.tum")[0]
    return drive.truth_at(round(stamp * 1e9)) @ se3.invert(se3.from_xyz_quaternion(pose))


def scored(drive, out, T_truth_map):
    rows = np.loadtxt(out / "trajectory.tum")
    rows[:, 1:] = [se3.to_xyz_quaternion(T_truth_map @ se3.from_xyz_quaternion(row[1:])) for row in rows]
    return score(rows, drive.truth(), drive.scans)


def fitness(out):
    with (out / "scans.csv").open() as file:
        return np.median([float(row["fitness"]) for row in csv.DictReader(file) if row["state"] == "tracking"])


def pixels_of(out, points):
    grid = yaml.safe_load((out / "map.yaml").read_text())
    columns, rows = ((points[:, :2] - grid["origin"][:2]) / grid["resolution"]).astype(int).T
    return -1 - rows, columns


def shades_at(out, points):
    return np.asarray(Image.open(out / "map.pgm"))[pixels_of(out, points)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, drive = tmp_path_factory.mktemp("made"), Drive(SURVEYED, 16, (lidar(24, 400),), speed=2.7)
    bag = bag_of(drive, folder)
    assert main(["map", bag, "--out", str(folder / "out")]) == 0
    return drive, bag, folder / "out"


def test_the_cloud_and_the_grid_show_the_site_in_one_level_frame(made):
    import open3d

    drive, _, out = made
    assert sorted(os.listdir(out)) == [*FILES, "trajectory.tum"]
    T_truth_map = frame_of(drive, out)
    assert scored(drive, out, T_truth_map).rmse < 0.02
    points = np.asarray(open3d.io.read_point_cloud(str(out / "map.pcd")).points)
    T_site_map = se3.invert(SITE.T_map_site) @ T_truth_map
    assert np.abs(T_site_map[2] - (0, 0, 1, 0)).max() < 0.01
    assert np.percentile(cKDTree(SITE.survey()).query(se3.transform(T_truth_map, points[::20]))[0], 99) < 0.15
    assert (shades_at(out, np.loadtxt(out / "trajectory.tum")[:, 1:3]) == 254).all()
    assert (shades_at(out, points[(points[:, 2] > 0.3) & (points[:, 2] < 1.8)]) == 0).mean() > 0.99
    assert json.loads((out / "summary.json").read_text())["loops"] > 0


def test_another_drive_finds_itself_in_the_map(made, tmp_path):
    first, _, out = made
    drive = Drive(SURVEYED, 3, start=22, seed=1)
    assert main(["localize", bag_of(drive, tmp_path), "--map", str(out / "map.pcd"), "--out", str(tmp_path)]) == 0
    result = scored(drive, tmp_path, frame_of(first, out))
    assert result.coverage > 0.8 and result.rmse < 0.02 and not result.wrong


def test_an_update_replaces_the_stock_and_keeps_the_frame_and_the_unseen(made, tmp_path):
    first, _, old = made
    drive, T_truth_map = dataclasses.replace(first, site=SITE, start=5.0, seed=2), frame_of(first, old)
    bag, before = bag_of(drive, tmp_path), read_cloud(old / "map.pcd")
    annex = (before[::50] + np.array([0, 40, 0])).astype(np.float32)
    write_cloud(tmp_path / "old.pcd", np.vstack([before, annex]))
    assert main(["map", bag, "--update", str(tmp_path / "old.pcd"), "--out", str(tmp_path / "new")]) == 0
    assert main(["localize", bag, "--map", str(tmp_path / "new/map.pcd"), "--out", str(tmp_path / "check")]) == 0
    assert main(["localize", bag, "--map", str(old / "map.pcd"), "--out", str(tmp_path / "stale")]) == 0
    assert fitness(tmp_path / "check") > max(0.9, fitness(tmp_path / "stale") + 0.03)
    assert scored(drive, tmp_path / "check", T_truth_map).rmse < 0.01
    after = read_cloud(tmp_path / "new/map.pcd")
    assert cKDTree(after).query(annex)[0].max() < 1e-5
    today = cKDTree(dataclasses.replace(SITE, surveyed=SITE.today).survey(0.07))
    stale = [(today.query(se3.transform(T_truth_map, p[p[:, 1] < 20][::5]))[0] > 0.15).sum() for p in (before, after)]
    assert stale[1] < 0.4 * stale[0]
    assert "Changes" in (tmp_path / "new/report.html").read_text()


def test_a_2d_scanner_gives_a_grid_that_localizes_and_updates(made, tmp_path, capsys):
    drive = Drive(SURVEYED, 16, (scanner(),), speed=2.7)
    bag, grid = bag_of(drive, tmp_path), str(tmp_path / "out/map.yaml")
    assert main(["map", bag, "--out", str(tmp_path / "out")]) == 0
    assert not read_cloud(tmp_path / "out/map.pcd")[:, 2].any()
    assert main(["map", bag, "--update", grid, "--duration", "2", "--out", str(tmp_path / "new")]) == 0
    assert (shades_at(tmp_path / "new", np.loadtxt(tmp_path / "out/trajectory.tum")[:, 1:3]) == 254).all()
    assert main(["localize", bag, "--map", str(tmp_path / "new/map.yaml"), "--out", str(tmp_path)]) == 0
    result = scored(drive, tmp_path, frame_of(drive, tmp_path / "out"))
    assert result.coverage > 0.9 and result.rmse < 0.05
    for other, old in ((made[1], grid), (bag, str(made[2] / "map.pcd"))):
        assert main(["map", other, "--update", old, "--out", str(tmp_path / "mixed")]) == 2
        assert "topic can update" in capsys.readouterr().err


def test_a_piece_that_joins_nothing_is_written_beside_the_map_and_named(tmp_path, capsys):
    annex = [(100, 0, 0, 103, 9, 2.6), (101, 3, 0, 101.6, 4.5, 1)]
    site = dataclasses.replace(SURVEYED, waypoints=np.array([(2, 2.3), (101.5, 2.3), (101.5, 7), (2, 7)]))
    site = dataclasses.replace(site, today=Scene([*SITE.surveyed.boxes, *annex]))
    drive, out = Drive(site, 6, start=3, kidnaps=((4, 93.0),)), tmp_path / "out"
    assert main(["map", bag_of(drive, tmp_path, odometry=()), "--out", str(out)]) == 1
    said = capsys.readouterr().out
    assert said.startswith("The map is not fit for use") and "piece_2.pcd" in said
    assert len(read_cloud(out / "piece_2.pcd")) > 1000 and "piece_2.pgm" in (out / "piece_2.yaml").read_text()
    assert "piece_2.pcd" in (out / "report.html").read_text()
    result = scored(drive, out, frame_of(drive, out))
    assert result.coverage > 0.6 and result.worst < 0.1
    (tmp_path / "map.pcd").write_text("a good map")
    assert main(["map", str(tmp_path / "bag"), "--out", str(tmp_path), "--overwrite"]) == 1
    assert (tmp_path / "map.pcd").read_text() == "a good map" and (tmp_path / "unfit/map.pcd").exists()


HALL = warehouse(seed=9, moved=0, rows=3, bays=7)


@pytest.fixture(scope="module")
def thirds(tmp_path_factory):
    """Three drives with a scanner, of which each overlaps the next, and one in another hall."""
    drives = [Drive(HALL, 16, (scanner(360),), 2.5, 28.0 * k, start_ns=10**18 + k * 10**11, seed=k) for k in range(3)]
    drives.append(Drive(warehouse(seed=3, rows=2, bays=4), 10, (scanner(360),), 2.5))
    return drives, [bag_of(drive, tmp_path_factory.mktemp("third")) for drive in drives]


def worst_error(drives, out, T_truth_map):
    rows = np.loadtxt(out / "trajectory.tum")
    truth = [min(drives, key=lambda one: abs(one.start_ns / 1e9 - t)).truth_at(round(t * 1e9)) for t in rows[:, 0]]
    return np.linalg.norm(se3.transform(T_truth_map, rows[:, 1:4]) - np.array(truth)[:, :3, 3], axis=1).max()


def test_drives_join_in_any_order_and_one_from_elsewhere_is_named(thirds, tmp_path, capsys):
    drives, (first, second, third, foreign) = thirds
    assert main(["map", first, foreign, third, second, "--out", str(tmp_path)]) == 1
    said, summary = capsys.readouterr().out, json.loads((tmp_path / "summary.json").read_text())
    assert f"{foreign} does not connect" in said and said.count("does not connect") == 1
    assert summary["pieces"] == ["piece_2.pcd"] and summary["trusted"] > 0.98 * 3 * drives[0].scans
    assert worst_error(drives, tmp_path, frame_of(drives[0], tmp_path)) < 0.15


def test_an_update_reaches_into_new_ground_keeps_the_paint_and_refuses_another_hall(thirds, tmp_path, capsys):
    (drives, (first, second, _, foreign)), old, new = thirds, tmp_path / "old", tmp_path / "new"
    assert main(["map", first, "--out", str(old)]) == 0
    T_map_site = se3.invert(frame_of(drives[0], old)) @ HALL.T_map_site
    line = se3.transform(T_map_site, np.linspace((8, 7.6, 0), (14, 7.6, 0), 300))
    wall = read_cloud(old / "map.pcd")
    wall = wall[np.linalg.norm(wall - se3.transform(T_map_site, np.array([0, 7, 0])), axis=1) < 0.6]
    image = np.array(Image.open(old / "map.pgm"))
    image[pixels_of(old, line)], image[pixels_of(old, wall)] = 0, 254
    Image.fromarray(image).save(old / "map.pgm")

    assert main(["map", second, "--update", str(old), "--out", str(new)]) == 0
    assert len(wall) and (shades_at(new, line) == 0).all() and (shades_at(new, wall) == 254).all()
    assert (shades_at(new, np.loadtxt(new / "trajectory.tum")[-20:, 1:3]) == 254).all()
    assert np.percentile(cKDTree(read_cloud(new / "map.pcd")).query(read_cloud(old / "map.pcd"))[0], 90) < 1e-4
    assert worst_error(drives, new, frame_of(drives[0], old)) < 0.15
    (old / "map.pcd").unlink()
    assert main(["map", second, "--update", str(old), "--out", str(tmp_path / "traced")]) == 0
    assert (shades_at(tmp_path / "traced", line) == 0).all()
    assert main(["map", foreign, "--update", str(new), "--out", str(tmp_path / "ruined")]) == 1
    assert "no certain place" in capsys.readouterr().err and not (tmp_path / "ruined/map.pcd").exists()


def test_a_single_scan_is_unfit_and_still_written(made, tmp_path, capsys):
    assert main(["map", made[1], "--duration", "0.15", "--out", str(tmp_path)]) == 1
    assert "of one spot" in capsys.readouterr().out and len(read_cloud(tmp_path / "map.pcd")) > 1000


@pytest.mark.parametrize("sensor", [scanner(reach=6), lidar(reach=8)])
def test_a_bare_corridor_with_no_odometry_is_unfit(sensor, tmp_path, capsys):
    drive = Drive(corridor(), 14, (sensor,), start=5.0)
    assert main(["map", bag_of(drive, tmp_path / "drive", odometry=()), "--out", str(tmp_path / "site")]) == 1
    assert "The map is not fit for use" in capsys.readouterr().out


def test_an_old_map_is_replaced_only_when_asked_and_only_whole(made, tmp_path, capsys, monkeypatch):
    _, bag, old = made
    out = shutil.copytree(old, tmp_path / "out")
    command = ["map", bag, "--out", str(out), "--duration", "1.5"]

    def contents():
        return {file.name: file.read_bytes() for file in out.iterdir()}

    before = contents()
    assert main(command) == 2 and "--overwrite" in capsys.readouterr().err
    assert main([*command, "--overwrite", "--update", str(out / "map.pcd")]) == 2
    assert "is an input" in capsys.readouterr().err
    assert main([*command[:-1], "0.01", "--overwrite"]) == 1
    for failure, status in ((OSError(errno.ENOSPC, "No space left on device"), 2), (KeyboardInterrupt(), 130)):

        def fsync(descriptor, failure=failure):
            if any(out.glob(".*/map.pcd")):
                raise failure

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            assert main([*command, "--overwrite"]) == status
    assert contents() == before

    interrupts, replace = [KeyboardInterrupt()], Path.replace

    def interrupted(source, target):
        if target == out / "map.pgm" and interrupts:
            raise interrupts.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    assert main([*command, "--overwrite"]) == 130
    assert contents().keys() == before.keys()
    assert all(contents()[name] != before[name] for name in ("map.pcd", "map.pgm", "summary.json"))
