import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy.spatial import cKDTree

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry import pages
from registration_ros.io import grid_image, maps
from registration_ros.io.cloud_files import read_cloud, write_cloud
from registration_ros.io.occupancy import plan_of, read_cells, read_grid_file, read_plan, wall_points
from registration_ros.localization.map_features import describe_in_squares
from registration_ros.localization.prior_map import NearField, PriorMap
from registration_ros.registration.fpfh import describe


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


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(pages, "LARGE", 1 << 14)


def no_room(*_):
    raise OSError("No space left on device")


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("cache", ["usable", "too small", "full disk", "unwritable"])
def test_a_map_in_files_equals_one_in_memory(room, monkeypatch, cache):
    expected = PriorMap.build(read_cloud(room), Settings())
    monkeypatch.setattr(pages, "RUN", 1 << 11)
    if cache == "too small":
        monkeypatch.setattr(maps, "CACHE_BYTES", 0)
    elif cache == "full disk":
        monkeypatch.setattr(os, "posix_fallocate", no_room)
    elif cache == "unwritable":
        monkeypatch.setattr(maps, "cache_dir", lambda: room)
    for _ in range(2):
        prior = maps.load_map(room, Settings())
        assert same(expected, prior) and np.array_equal(expected.sample(999), prior.sample(999))
        assert (prior.surface.nearest(read_cloud(room)) >= 0).all()
    assert len(list(room.parent.glob("cache/maps/*"))) == (cache in ("usable", "full disk"))


@pytest.mark.usefixtures("as_if_large")
def test_a_map_in_use_outlives_its_cache_entry(room):
    expected, prior = PriorMap.build(read_cloud(room), Settings()), maps.load_map(room, Settings())
    (entry,) = room.parent.glob("cache/maps/*")
    (room.parent / "other").write_bytes(b"other")
    (room.parent / "other").replace(entry)
    assert same(expected, prior)
    entry.unlink()
    pages.trim()
    assert same(expected, prior)


def test_a_field_of_the_nearby_patches_lacks_nothing():
    points = np.random.default_rng(0).uniform(0, (60, 2, 1), (200_000, 3))
    points[:, 1] = points[:, 1].round()
    prior, position = PriorMap.build(points, Settings(map_resolution=0.04)), np.array([30.0, 1, 0])
    scores = NearField().of(prior.surface, position, prior.bounds).scores
    assert scores.any() and np.array_equal(scores, NearField().of(prior.surface, position).scores)


def test_features_by_squares_equal_those_of_the_whole():
    x, y = np.random.default_rng(0).uniform(-8, 8, (2, 100_000))
    prior = PriorMap.build(np.column_stack([x, y, np.sin(x) * np.cos(y)]), Settings(map_resolution=0.05))
    whole = describe(prior.surface.points[::2], 0.125)
    parts = describe_in_squares(prior.surface, prior.bounds, 2, 0.125)
    gaps, rows = whole.tree.query(parts.points)
    assert len(set(rows)) == len(rows) == len(whole.points) and gaps.max() < 1e-6
    assert np.percentile(np.abs(whole.descriptors[rows] - parts.descriptors).max(axis=1), 99) < 0.02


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
        ("image: m.pgm\nresolution: 50\norigin: [0, 0, 0]", b"", "in metres"),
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


def test_a_folder_loads_as_its_files_do(room, tmp_path):
    points, whole = read_cloud(room), maps.load_map(room, Settings())
    for name, rows in (("a.pcd", points[:9000]), ("b.pcd", points[9000:])):
        write_cloud(tmp_path / "tiles" / name, rows)
    tiled = maps.load_map(tmp_path / "tiles", Settings())
    assert same(whole, tiled)
    write_cloud(tmp_path / "tiles/b.pcd", points[9001:])
    assert maps.load_map(tmp_path / "tiles", Settings()).identity != tiled.identity

    grid = save_grid(tmp_path, Image.fromarray(hall()), "room")
    assert maps.load_map(tmp_path, Settings()).identity == whole.identity
    assert maps.load_map(tmp_path, Settings(scan_topics=["scan"])).identity == maps.load_map(grid, Settings()).identity


def test_too_many_points_are_refused_before_they_are_hashed(room, monkeypatch):
    room.write_bytes(room.read_bytes().replace(b" 20000\n", b" 400000000\n"))
    monkeypatch.setattr(maps, "digest", None)
    with pytest.raises(InputError, match="limit"):
        maps.load_map(room, Settings())


@pytest.mark.parametrize(("scale", "words"), [(1000, "millimetres.*0.001"), (100, "centimetres.*0.01")])
def test_a_map_that_cannot_be_in_metres_is_named(room, scale, words):
    write_cloud(room, read_cloud(room) * (5, 5, 1) * scale)
    with pytest.raises(InputError, match=words):
        maps.load_map(room, Settings())


def test_a_long_road_in_metres_is_not_taken_for_millimetres(room):
    write_cloud(room, np.random.default_rng(0).uniform(0, (3000, 8, 0.1), (30_000, 3)))
    assert len(maps._in_metres(room)) == 30_000


def hall():
    shades = np.full((120, 160), 205, np.uint8)
    shades[10:110, 10:150], shades[11:109, 11:149] = 0, 254
    shades[40, 30:90] = shades[60:90, 100:104] = 0  # a thin wall and a thick one
    shades[70:90, 30:50] = 205  # unseen, with no wall around it
    return shades


def save_grid(folder, image, name="m", resolution=0.05):
    image.save(folder / f"{name}.png")
    text = f"image: {name}.png\nresolution: {resolution}\norigin: [0, 0, 0]\nfree_thresh: 0.196\n"
    (folder / f"{name}.yaml").write_text(text)
    return folder / f"{name}.yaml"


@pytest.mark.parametrize(
    ("scale", "method", "blur"),
    [(2, "BILINEAR", 0), (4, "BICUBIC", 0), (1.25, "LANCZOS", 0), (0.5, "BILINEAR", 0), (1, "NEAREST", 0.7)],
)
def test_soft_edges_keep_every_wall_and_add_none(tmp_path, scale, method, blur):
    crisp = Image.fromarray(hall())
    soft = crisp.resize((int(160 * scale), int(120 * scale)), getattr(Image, method))
    soft = soft.filter(ImageFilter.GaussianBlur(blur))
    expected = wall_points(read_grid_file(save_grid(tmp_path, crisp)))
    found = wall_points(read_grid_file(save_grid(tmp_path, soft, resolution=0.05 / scale)))
    cell = 0.05 / min(scale, 1)
    assert np.mean(cKDTree(found).query(expected)[0] < 0.75 * cell) > 0.99
    assert cKDTree(expected).query(found)[0].max() < 1.5 * cell


@pytest.mark.parametrize("blur", [0, 0.7])
def test_strips_leave_no_seams(tmp_path, monkeypatch, blur):
    image = Image.fromarray(np.pad(hall(), 33, constant_values=205)).filter(ImageFilter.GaussianBlur(blur))
    grid = read_grid_file(save_grid(tmp_path, image))
    masks = read_cells(grid)
    monkeypatch.setattr(grid_image, "_STRIP_CELLS", 0)
    monkeypatch.setattr(grid_image, "_FEWEST_ROWS", 7)
    np.testing.assert_array_equal(read_cells(grid), masks)
    np.testing.assert_equal(read_plan(grid), plan_of(grid, *masks))


def test_unknown_space_takes_no_arrays(tmp_path):
    grid = read_grid_file(save_grid(tmp_path, Image.fromarray(np.pad(hall(), 3000, constant_values=205))))
    tracemalloc.start()
    try:
        assert len(wall_points(grid)) == 600
        assert tracemalloc.get_traced_memory()[1] < 0.25 * 6120 * 6160
    finally:
        tracemalloc.stop()
