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
from registration_ros.simulation.site import Scene, Site, warehouse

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


def shades_at(out, points):
    grid, image = yaml.safe_load((out / "map.yaml").read_text()), np.asarray(Image.open(out / "map.pgm"))
    columns, rows = ((points[:, :2] - grid["origin"][:2]) / grid["resolution"]).astype(int).T
    return image[len(image) - 1 - rows, columns]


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
    assert fitness(tmp_path / "check") > max(0.9, fitness(tmp_path / "new") + 0.03)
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


def test_without_odometry_and_lost_for_good_it_gives_the_map_so_far(tmp_path, capsys):
    annex = [(100, 0, 0, 103, 9, 2.6), (101, 3, 0, 101.6, 4.5, 1)]
    site = dataclasses.replace(SURVEYED, waypoints=np.array([(2, 2.3), (101.5, 2.3), (101.5, 7), (2, 7)]))
    site = dataclasses.replace(site, today=Scene([*SITE.surveyed.boxes, *annex]))
    drive = Drive(site, 3.5, start=3, kidnaps=((2.5, 93.0),))
    assert main(["map", bag_of(drive, tmp_path, odometry=()), "--out", str(tmp_path / "out")]) == 0
    assert "not found again" in capsys.readouterr().err
    (tmp_path / "map.pcd").write_text("a good map")
    assert main(["map", str(tmp_path / "bag"), "--out", str(tmp_path), "--overwrite"]) == 1
    assert (tmp_path / "map.pcd").read_text() == "a good map" and (tmp_path / "partial/map.pcd").exists()
    assert "not found again" in (tmp_path / "out/report.html").read_text()
    result = scored(drive, tmp_path / "out", frame_of(drive, tmp_path / "out"))
    assert result.coverage > 0.65 and result.worst < 0.1


def test_an_old_map_is_replaced_only_when_asked_and_only_whole(made, tmp_path, capsys, monkeypatch):
    _, bag, old = made
    out = shutil.copytree(old, tmp_path / "out")
    command = ["map", bag, "--out", str(out), "--duration", "1"]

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
