import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io import maps
from registration_ros.io.cloud_files import write_cloud
from registration_ros.io.occupancy import read_grid_file, wall_points


@pytest.fixture
def room(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(maps, "cache_dir", lambda: tmp_path / "cache")
    caplog.set_level("INFO", "registration_ros")
    points = np.random.default_rng(0).uniform(0, 4, (20_000, 3))
    points[np.arange(len(points)), np.arange(len(points)) % 3] = 0
    write_cloud(tmp_path / "room.pcd", points)
    return tmp_path / "room.pcd"


def same(one, other):
    return all(np.array_equal(a, other.to_arrays()[name], equal_nan=True) for name, a in one.to_arrays().items())


def test_the_cache_follows_content_and_resolution(room, caplog):
    first = maps.load_map(room, Settings())
    again = maps.load_map(room := room.rename(room.with_name("renamed.pcd")), Settings())
    assert caplog.text.count("preparing") == 1
    assert same(first, again) and first.identity == again.identity
    assert not same(first, maps.load_map(room, Settings(map_resolution=0.4)))
    write_cloud(room, first.sample(10**6) + 1)
    assert maps.load_map(room, Settings()).identity != first.identity


@pytest.mark.parametrize("share", [0.0, 0.001, 0.3, 0.7, 0.9995, None])
def test_a_damaged_cache_costs_only_a_rebuild(room, share):
    first = maps.load_map(room, Settings())
    (entry,) = room.parent.glob("cache/maps/*")
    data = bytearray(entry.read_bytes())
    if share is None:
        del data[len(data) // 2 :]
    else:
        data[int(share * len(data))] ^= 0x55
    entry.write_bytes(data)
    assert same(first, maps.load_map(room, Settings()))


def test_the_cache_is_bounded_and_optional(room, monkeypatch):
    first = maps.load_map(room, Settings(map_resolution=0.2))
    (entry,) = room.parent.glob("cache/maps/*")
    monkeypatch.setattr(maps, "CACHE_BYTES", 1.5 * entry.stat().st_size)
    maps.load_map(room, Settings(map_resolution=0.201))
    assert not entry.exists() and len(list(entry.parent.iterdir())) == 1
    monkeypatch.setattr(maps, "cache_dir", lambda: room)  # a file, so that not even root can write under it
    assert same(first, maps.load_map(room, Settings(map_resolution=0.2)))


def test_loading_imports_nothing_slow(room):
    script = (
        "import sys; from registration_ros.io.maps import *; load_map(sys.argv[1], Settings());"
        "sys.exit(bool({'open3d', 'matplotlib', 'rclpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script, room]).returncode == 0


@pytest.mark.parametrize(("name", "mode", "negate"), [("m.pgm", "L", 0), ("m.png", "RGB", 0), ("m.png", "L", 1)])
def test_an_occupancy_map_gives_the_faces_of_its_walls(tmp_path, name, mode, negate):
    shades = np.uint8([[254, 0, 0, 205], [205, 205, 205, 205], [205, 205, 0, 0], [0, 205, 205, 254]])
    Image.fromarray(np.where(shades == 205, shades, shades ^ 255 * negate)).convert(mode).save(tmp_path / name)
    (tmp_path / "m.yaml").write_text(f"image: {name}\nresolution: 1\norigin: [10, 20, 0]\nnegate: {negate}\n")
    points = wall_points(read_grid_file(tmp_path / "m.yaml"))
    assert sorted(points.tolist()) == [[11.5, 23.5, 0], [12.5, 21.5, 0], [13.5, 21.5, 0]]


@pytest.mark.parametrize(
    ("text", "image", "words"),
    [
        ("resolution: 1\norigin: [0, 0, 0]", b"", "image"),
        ("image: m.pgm\nresolution: 0\norigin: [0, 0, 0]", b"", "resolution"),
        ("image: gone.pgm\nresolution: 1\norigin: [0, 0, 0]", b"", "gone.pgm"),
        ("image: m.pgm\nresolution: 1\norigin: [0, 0, 0]", b"P5 90000 90000 255\n", "limit"),
        ("image: m.pgm\nresolution: 1\norigin: [0, 0, 0]", b"P5 90 90 255\nshort", "m.pgm"),
    ],
)
def test_bad_occupancy_maps(tmp_path, text, image, words):
    (tmp_path / "m.yaml").write_text(text)
    (tmp_path / "m.pgm").write_bytes(image)
    with pytest.raises(InputError, match=words):
        maps.load_map(tmp_path / "m.yaml", Settings())
