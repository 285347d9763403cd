"""Maps as users have them: in folders, in tiles, and in other units."""

import numpy as np
import pytest

from registration_ros.errors import InputError
from registration_ros.io import cloud_files
from registration_ros.io.cloud_files import read_cloud, write_cloud
from registration_ros.io.map_sources import default_map_id, find_map, read_map_cloud
from registration_ros.io.units import US_FOOT

POINTS = np.random.default_rng(0).uniform(-20, 20, (300, 3)).round(2)
GRID = "image: map.pgm\nresolution: 0.05\norigin: [0, 0, 0]\n"


def test_a_folder_of_tiles_is_one_cloud(tmp_path, monkeypatch):
    for name, rows in {
        "a.pcd": POINTS[:100],
        "a.ply": POINTS[:100],
        "b.PLY": POINTS[100:],
        "c.pcd": POINTS[:0],
    }.items():
        write_cloud(tmp_path / name, rows)
    for name in ("._a.pcd", "readme.txt", "index.csv", "metadata.yaml"):
        (tmp_path / name).write_text("x_resolution: 20")
    np.testing.assert_allclose(read_map_cloud(tmp_path), POINTS, atol=1e-5)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="claims 300 points"):
        patch.setattr(cloud_files, "MOST_POINTS", 250)
        read_map_cloud(tmp_path)
    (tmp_path / "d.pcd").symlink_to("gone")
    with pytest.raises(InputError, match=r"d\.pcd"):
        read_map_cloud(tmp_path)


def test_the_folder_that_map_wrote_gives_what_suits_the_sensor(tmp_path):
    (tmp_path / "map.yaml").write_text(GRID)
    (tmp_path / "scans.csv").write_text("stamp,state")
    assert find_map(tmp_path).name == "map.yaml"
    for name in ("map.pcd", "piece_2.pcd"):
        write_cloud(tmp_path / name, POINTS)
    assert (find_map(tmp_path).name, find_map(tmp_path, for_scanner=True).name) == ("map.pcd", "map.yaml")
    write_cloud(tmp_path / "map.pcd", POINTS * (1, 1, 0))
    assert find_map(tmp_path).name == "map.yaml"


def test_a_folder_with_no_map_or_several_is_refused(tmp_path):
    for name in ("east", "west"):
        write_cloud(tmp_path / "maps" / f"{name}.pcd", POINTS)
        (tmp_path / "maps" / f"{name}.yaml").write_text(GRID)
    for path, words in ((tmp_path, "try .*maps"), (tmp_path / "maps", "several maps"), ("", "no map at")):
        with pytest.raises(InputError, match=words):
            find_map(path)


@pytest.mark.parametrize(
    ("header", "metres"),
    [
        ("X (mm),Y (mm),Z (mm)", 0.001),
        ("x_cm,y_cm,z_cm", 0.01),
        ("Easting [US survey ft],Northing [US survey ft],Elevation [m]", (US_FOOT, US_FOOT, 1)),
        ("x,y,z\nft,ft,ft", 0.3048),
        ("# Units: millimetres", 0.001),
        ("Hall 3, all coordinates in feet\nx,y,z", 0.3048),
        ("Scanned in Foot Street, unit in bay 2\nx (local),y (local),z (local)", 1),
    ],
)
def test_a_table_that_states_its_unit(tmp_path, header, metres):
    np.savetxt(tmp_path / "a.csv", POINTS / metres, delimiter=",", header=header, comments="")
    np.testing.assert_allclose(read_map_cloud(tmp_path / "a.csv"), POINTS, atol=1e-9)
    np.testing.assert_allclose(read_cloud(tmp_path / "a.csv"), POINTS / metres)


@pytest.mark.parametrize(("name", "before", "line"), [("a.ply", "element", "comment"), ("a.pcd", "VERSION", "#")])
def test_a_comment_that_states_the_unit(tmp_path, name, before, line):
    write_cloud(path := tmp_path / name, 1000 * POINTS)
    path.write_bytes(path.read_bytes().replace(before.encode(), f"{line} Unit = mm\n{before}".encode(), 1))
    np.testing.assert_allclose(read_map_cloud(path), POINTS, atol=1e-5)


GEOGRAPHIC = 'GEOGCS["NAD83",DATUM["a [b]",SPHEROID["GRS 1980",6378137,298.25]],UNIT["degree",0.0174532925199433]]'
PLANE = f'PROJCS["a",{GEOGRAPHIC},UNIT["US survey foot",0.304800609601219]]'


@pytest.mark.parametrize(
    ("system", "metres"),
    [
        (PLANE, US_FOOT),
        (f'COMPD_CS["b",{PLANE},VERT_CS["c",UNIT["metre",1]]]', (US_FOOT, US_FOOT, 1)),
        (
            'PROJCRS["a",CONVERSION["b",PARAMETER["c",0,LENGTHUNIT["m",1]]],AXIS["x",east,LENGTHUNIT["ft",0.3048]]]',
            0.3048,
        ),
        ({3076: 9002, 4099: 9001}, (0.3048, 0.3048, 1)),
        ({3072: 32632}, 1),
    ],
)
def test_las_states_its_unit_in_its_coordinate_system(tmp_path, system, metres):
    laspy = pytest.importorskip("laspy")
    known, las = laspy.vlrs.known, laspy.LasData(laspy.LasHeader(point_format=0))
    if isinstance(system, str):
        las.vlrs.append(known.WktCoordinateSystemVlr(system))
    else:
        las.vlrs.append(record := known.GeoKeyDirectoryVlr())
        record.geo_keys = [known.GeoKeyEntryStruct(key, 0, 1, value) for key, value in system.items()]
        record.geo_keys_header.number_of_keys = len(system)
    las.x, las.y, las.z = POINTS.T
    las.write(tmp_path / "a.las")
    np.testing.assert_allclose(read_map_cloud(tmp_path / "a.las"), POINTS * metres, atol=1e-9)


def test_maps_of_one_common_name_get_different_ids():
    maps = [("/east/map.pcd", "1a"), ("/west/map.pcd", "1a"), ("/old/east/map.yaml", "2b"), ("/maps/hall_3.pcd", "3c")]
    assert [default_map_id(*given) for given in maps] == ["east-1a", "west-1a", "east-2b", "hall_3"]
    assert default_map_id("/east/", "1a") == "east-1a"
