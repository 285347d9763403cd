import math
from pathlib import Path

import numpy as np
import pytest

from benchmarks import ours, plot, search, tracking
from benchmarks.feed import Feed
from benchmarks.tables import Table, filled
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import write_recording
from registration_ros.simulation.site import warehouse


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    drive, folder = Drive(warehouse(rows=1, bays=3), seconds=1.2, speed=3), tmp_path_factory.mktemp("recording")
    write_recording(drive, folder)
    return drive, folder


def test_known_errors_are_scored_and_replace_only_their_own_table():
    drive = Drive(warehouse(), seconds=3, kidnaps=((1, 20), (2, 20)))
    poses = drive.truth()[[100, 120, 300, 500]]
    poses[:, 1] += [0.0, 0.3, 0.4, 1.2]
    assert list(search.places("a", poses, drive, 3, 7.0).values()) == ["a", "2 of 3", 1, 7.0]

    row = tracking.scored("a|b", 0.25, True, (0.12345, math.nan), poses, drive.truth(), 8)
    page = "text\n<!-- table one -->\nstale\n<!-- end -->\n<!-- table two -->\nkept\n<!-- end -->\n"
    once = filled(page, [Table("one", "Title.", [row])])
    assert r"| prior | a\|b | 0.25 | 0.123 | - | 65.0 | 8 | 50.0 | 1 |" in once
    assert "stale" not in once and once.startswith("text\n") and once.endswith("kept\n<!-- end -->\n")
    assert filled(once, [Table("one", "Title.", [row])]) == once
    with pytest.raises(ValueError, match="table three"):
        filled(page, [Table("three", "", [row])])


def test_the_peers_are_handed_deskewed_points(recorded, tmp_path):
    drive, folder = recorded
    scan = list(Feed(folder / "bag", tmp_path / "scans"))[-1]
    T_site_base = np.linalg.inv(drive.site.T_map_site) @ drive.truth_at(round(scan.stamp * 1e9))
    points = scan.points @ T_site_base[:3, :3].T + T_site_base[:3, 3]
    boxes = drive.site.today.boxes
    beyond = np.maximum(boxes[:, :3] - points[:, None], points[:, None] - boxes[:, 3:]).max(axis=2)
    assert np.percentile(np.abs(beyond).min(axis=1), 99) < 0.04  # the vehicle moves 0.27 m in this sweep


def test_every_method_follows_a_short_drive(recorded, tmp_path):
    for peer in ("small_gicp", "kiss_icp", "threadpoolctl"):
        pytest.importorskip(peer, reason="`make bench` installs the peers")
    drive, folder = recorded
    table = tracking.compare(Path(folder), ours.first_pose(drive), "tracking", "A short drive")
    best = {}
    for row in table.rows:
        best[row["method"], row["map"]] = min(row["RMSE cm"], best.get((row["method"], row["map"]), math.inf))
    assert len(best) == 6
    assert all(cm < (3 if kind == "prior" else 30) for (_, kind), cm in best.items()), best
    plot.error_against_time([table], tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
