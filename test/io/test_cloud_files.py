import struct

import numpy as np
import pytest

from registration_ros.errors import InputError
from registration_ros.io.cloud_files import read_cloud, write_cloud

POINTS = np.random.default_rng(0).uniform(-20, 20, (3000, 3)).round(1)
UTM = POINTS + np.array([512_345.678, 5_403_210.123, 300])


def open3d_file(path, points, **options):
    import open3d

    cloud = open3d.t.geometry.PointCloud(points)
    cloud.point["intensity"] = np.ones((len(points), 1), np.float32)
    assert open3d.t.io.write_point_cloud(str(path), cloud, **options)
    return path


FORMS = [
    ("a.pcd", {}),
    ("a.pcd", {"write_ascii": True}),
    ("a.pcd", {"compressed": True}),
    ("a.ply", {}),
    ("a.ply", {"write_ascii": True}),
]


@pytest.mark.parametrize(("name", "options"), FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_files_by_open3d_load_whole_and_never_in_part(tmp_path, name, options, dtype):
    path = open3d_file(tmp_path / name, POINTS.astype(dtype), **options)
    np.testing.assert_allclose(read_cloud(path), POINTS, atol=1e-5)
    whole = path.read_bytes()
    for length in (0, 40, len(whole) // 2, len(whole) - 40):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=name):
            read_cloud(path)


@pytest.mark.parametrize("name", ["a.pcd", "a.PLY", "a.xyz"])
@pytest.mark.parametrize("points", [POINTS, UTM])
def test_written_files_keep_their_millimetres(tmp_path, name, points, caplog):
    import open3d

    write_cloud(tmp_path / name, points)
    np.testing.assert_allclose(read_cloud(tmp_path / name), points, rtol=0, atol=1e-5)
    assert not caplog.text
    if name != "a.xyz":
        theirs = open3d.t.io.read_point_cloud(str(tmp_path / name)).point.positions.numpy()
        np.testing.assert_allclose(theirs, points, rtol=0, atol=1e-5)


def test_precision_that_is_already_lost_is_reported(tmp_path, caplog):
    read_cloud(open3d_file(tmp_path / "a.pcd", UTM.astype(np.float32)))
    assert "steps of 0.5 m" in caplog.text


@pytest.mark.parametrize(("count", "words"), [(10**12, "limit"), (90_000_000, "cut short"), (-1, "limit")])
def test_a_header_that_claims_too_much(tmp_path, count, words):
    write_cloud(path := tmp_path / "a.pcd", POINTS)
    path.write_bytes(path.read_bytes().replace(b" 3000\n", b" %d\n" % count))
    with pytest.raises(InputError, match=words):
        read_cloud(path)


def test_a_big_endian_mesh(tmp_path):
    header = "ply\nformat binary_big_endian 1.0\nelement camera 1\nproperty short k\nelement vertex 2\n"
    header += "property uchar red\nproperty double z\nproperty float32 y\nproperty float x\n"
    header += "element face 0\nproperty list uchar int vertex_indices\nend_header\n"
    (tmp_path / "a.ply").write_bytes(header.encode() + struct.pack(">hBdffBdff", 0, 9, 3, 2, 1, 9, np.nan, 0, 0))
    assert read_cloud(tmp_path / "a.ply").tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_las(tmp_path, name):
    laspy = pytest.importorskip("laspy")
    header = laspy.LasHeader(point_format=0)
    header.scales, header.offsets = np.full(3, 0.001), UTM[0].round()
    las = laspy.LasData(header)
    las.x, las.y, las.z = UTM.T
    las.write(path := tmp_path / name)
    np.testing.assert_allclose(read_cloud(path), UTM, rtol=0, atol=1e-3)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError):
        read_cloud(path)


def test_e57_scans_are_placed_by_their_poses(tmp_path):
    pye57 = pytest.importorskip("pye57")
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        scan = {f"cartesian{axis}": POINTS[:, k].copy() for k, axis in enumerate("XYZ")}
        file.write_scan_raw(scan, rotation=np.array([0.0, 0, 0, 1]), translation=UTM[0])
    np.testing.assert_allclose(read_cloud(tmp_path / "a.e57"), POINTS * (-1, -1, 1) + UTM[0], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "count"),
    list(
        {
            "room_scan1.pcd": 112_586,
            "room_scan2.pcd": 112_624,
            "capture0001.pcd": 249_647,
            "lamppost.pcd": 1771,
            "samp11-utm.pcd": 38_010,
            "input_cloud.pcd": 56_423,
            "vlp16.pcd": 14_831,
            "ouster_map.ply": 155_000,
            "autzen_trim.laz": 110_000,
            "simple1_4.las": 22_600,
            "bunnyInt32.e57": 30_571,
            "car_cloud400.csv": 24_989,
            "multisensor_lidar.xyz": 33_656,
        }.items()
    ),
)
def test_real_maps(shared, name, count):
    assert read_cloud(shared / "data/maps" / name).shape == (count, 3)
