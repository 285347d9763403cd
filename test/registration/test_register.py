import math
import subprocess
import sys
import tracemalloc

import numpy as np
import open3d as o3d
import pytest

from benchmarks import hard_pairs, shapes
from registration_ros import Features, InputError, register, register_many
from registration_ros.geometry import se3
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration import metrics
from registration_ros.registration.fpfh import describe
from registration_ros.registration.options import LOCAL_METHODS, METHODS
from registration_ros.registration.scale import choose_voxel


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def hills():
    return shapes.terrain_pair(np.random.default_rng(1), overlap=0.97)


def test_two_views_of_an_object_align_every_time(random):
    for _ in range(20):
        source, target, T = shapes.object_pair(random)
        found = register(source, target, voxel=0.02).transform
        assert metrics.rotation_error(found, T) < math.radians(5) and metrics.translation_error(found, T) < 0.1


@pytest.mark.parametrize("method", [name for name in METHODS if name != "projective"])
def test_every_method_aligns_at_utm_coordinates(hills, method):
    source, target, T = hills
    source, target = 50 * se3.transform(T, source), 50 * target
    nudge, far = se3.from_xyz_rpy([1, -2, 1, 0.03, 0, 0.1]), se3.from_xyz_rpy([5e5, 5.4e6, 300, 0, 0, 0])
    source, target = se3.transform(far @ nudge, source), se3.transform(far, target)
    result = register(source, target, method, voxel=2.0 if method in ("cpd", "goicp") else None)
    assert result.accepted
    assert metrics.point_error(source, result.transform, far @ se3.invert(far @ nudge)) < 0.3
    assert bool(result.errors) == (method in LOCAL_METHODS) and (result.gap is not None) == (method == "goicp")


@pytest.mark.parametrize("unit", [1e-3, 1.0, 1e3])
@pytest.mark.parametrize("method", ["auto", "ransac", "fgr", "teaser"])
def test_global_methods_need_no_guess_and_no_unit_and_repeat_exactly(hills, method, unit):
    source, target, T = hills
    first, second = (register(unit * source, unit * target, method) for _ in range(2))
    assert first.accepted and metrics.rotation_error(first.transform, T) < 0.002
    assert np.array_equal(first.transform, second.transform)


def test_a_million_points_and_a_stray(random):
    source, target, T = shapes.terrain_pair(random, 1_000_000)
    result = register(source, np.vstack([[1e9, 0, 0], target]))
    assert result.accepted and metrics.point_error(source, result.transform, T) < 0.001


@pytest.mark.parametrize("method", ["auto", "plane", "teaser"])
@pytest.mark.parametrize(
    ("shape", "reason"), [(shapes.star, "symmetric"), (shapes.plane, "degenerate"), (shapes.corridor, "degenerate")]
)
def test_shapes_that_fit_in_several_ways_are_refused(random, shape, reason, method):
    result = register(shape(random), shape(random), method)
    assert (result.accepted, result.reason) == (False, reason)


@pytest.mark.parametrize("count", [1000, 20_000])
def test_a_copy_of_a_symmetric_cloud_is_refused(random, count):
    star = shapes.star(random, count)
    assert register(star, star).reason == "symmetric"
    assert register(*shapes.scrambled((star, star, np.eye(4)), random)[:2]).reason == "symmetric"


@pytest.mark.parametrize("method", ["plane", "gicp"])
def test_a_trusted_guess_settles_a_symmetric_scene_but_not_a_degenerate_one(random, method):
    source, target, guess = shapes.star(random), shapes.star(random), se3.from_xyz_rpy([0.03, 0, 0.02, 0, 0.02, 0.1])
    result = register(source, target, method, init=guess)
    assert result.accepted and metrics.point_error(source, result.transform, np.eye(4)) < 0.005
    assert not register(source, target, method, init=se3.from_xyz_rpy([0, 0, 0, 0, 0, math.pi / 5])).accepted
    assert register(shapes.corridor(random), shapes.corridor(random), method, init=np.eye(4)).reason == "degenerate"


def test_spoiled_pairs_are_accepted_when_right():
    total = hard_pairs.table(hard_pairs.cases([], rounds=2, seed=3)).rows[-1]
    assert total["right, accepted"] >= 18 and total["wrong, accepted"] == 0


def test_a_filled_volume_costs_no_more_than_a_surface(random):
    few, many = random.random((3000, 3)), 10 * random.random((500_000, 3))
    assert len(voxel_centroids(many, choose_voxel(few, many))) < 250_000
    describe(few, 0.1)
    tracemalloc.start()
    keypoints = len(describe(many[:30_000], 0.4).points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * keypoints


def test_strangers_mirrors_and_slivers_are_refused(random, hills):
    source, target, _ = hills
    assert not register(source * (1, 1, -1), target).accepted
    assert not register(source * 1.3, target).accepted
    assert not register(source, shapes.terrain(random, 20_000, site=5)).accepted
    assert not register(*shapes.terrain_pair(random, overlap=0.1)[:2]).accepted
    assert not register(random.random((3000, 3)), random.random((3000, 3))).accepted
    assert register(source[:40], target[:40]).reason == "too few points"


def test_the_corners_of_different_boxes_are_refused(random):
    def corner(sides):
        return random.uniform(0, sides, (9000, 3)) * (1 - np.eye(3)[np.arange(9000) % 3])

    assert register(corner((1, 0.5, 0.3)), corner((0.5, 0.6, 0.7))).reason == "symmetric"
    assert register(corner((1, 0.5, 0.3)), corner((0.5, 0.6, 0.7)), "plane", init=np.eye(4)).accepted


def test_a_local_method_that_strays_is_refused_and_a_guess_mends_it(hills):
    source, target, T = hills
    assert not register(source, target, "plane", init=se3.from_xyz_rpy([1, 1, 0, 0, 0, math.pi]) @ T).accepted
    assert register(source, target, "plane", init=se3.from_xyz_rpy([0.05, 0, 0, 0, 0, 0.1]) @ T).accepted


@pytest.mark.parametrize("voxel", [0.004, 0.3])
def test_a_poor_voxel_size_does_not_sway_the_verdict(random, hills, voxel):
    assert register(*hills[:2], voxel=voxel).accepted
    assert not register(hills[0], shapes.terrain(random, 20_000, site=5), voxel=voxel).accepted


def test_own_descriptors_decide(random):
    star = shapes.star(random)
    T, descriptors = se3.from_xyz_rpy([0, 0, 0, 0, 0, 4 * math.pi / 5]), random.random((200, 16))
    own = Features(star[::100], descriptors, 0.02), Features(se3.transform(T, star[::100]), descriptors, 0.02)
    for method in ("ransac", "fgr", "teaser"):
        assert metrics.rotation_error(register(star, star, method, features=own, refine=False).transform, T) < 1e-3


def test_open3d_clouds_give_the_arrays_result(hills):
    source, target = (o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points)) for points in hills[:2])
    target = o3d.t.geometry.PointCloud.from_legacy(target, o3d.core.float64)
    assert np.array_equal(register(source, target).transform, register(*hills[:2]).transform)


@pytest.mark.parametrize(
    ("cloud", "words"),
    [
        (np.zeros((0, 3)), "0 points"),
        (np.eye(3), "3 points"),
        (np.ones((50, 3)), "one line"),
        (np.outer(np.arange(50), [1, 2, 3]), "one line"),
        (np.full((50, 3), np.nan), "NaN"),
        (np.ones((3, 50)), "shape"),
        (None, "N rows"),
        (1e4 * np.random.default_rng(0).random((5000, 3)), "same unit"),
    ],
)
def test_clouds_that_fix_no_pose_are_errors(hills, cloud, words):
    for clouds in ((cloud, hills[1]), (hills[0], cloud)):
        with pytest.raises(InputError, match=words):
            register(*clouds)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "icp"},
        {"voxel": -1},
        {"voxel": 1e4},
        {"trim": 0.1},
        {"colour": 1},
        {"init": 2 * np.eye(4)},
        {"features": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_options_are_named(hills, options):
    with pytest.raises(InputError, match=next(iter(options))):
        register(*hills[:2], **options)


def test_a_chain_of_strips_is_joined_and_a_stranger_left_out(random):
    strips = [shapes.terrain(random, 15_000, left, left + 1) for left in (0, 0.9, 0.3, 0.6)]
    poses = [shapes.random_pose(random, 1e5) for _ in strips]
    clouds = [se3.transform(T, strip) for T, strip in zip(poses, strips, strict=True)]
    *transforms, stranger = register_many([*clouds, shapes.star(random)]).transforms
    assert stranger is None
    for cloud, T, pose in zip(clouds, transforms, poses, strict=True):
        assert metrics.point_error(cloud, T, poses[0] @ se3.invert(pose)) < 0.003


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, registration_ros; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
