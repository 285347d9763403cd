import itertools
import math
import tracemalloc

import numpy as np
import open3d as o3d
import pytest
from scipy.spatial.transform import Rotation

from benchmarks import shapes
from registration_ros import Features, InputError
from registration_ros.geometry import se3
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration import metrics
from registration_ros.registration.clique import maximum_clique
from registration_ros.registration.cpd import nonrigid_cpd
from registration_ros.registration.fpfh import describe
from registration_ros.registration.goicp import goicp
from registration_ros.registration.icp import KERNELS, Icp
from registration_ros.registration.kabsch import kabsch
from registration_ros.registration.matching import match, tuple_test
from registration_ros.registration.options import KERNEL_NAMES
from registration_ros.registration.pose_graph import Edge, optimize, point_information
from registration_ros.registration.ransac import propose, ransac
from registration_ros.registration.teaser import teaser


@pytest.fixture
def random():
    return np.random.default_rng(0)


def corrupted_matches(random, wrong, scale=1.0):
    """As in the TEASER paper: a unit cube, noise of 0.01, and wrong ends anywhere within 5."""
    source, T = random.random((1000, 3)), shapes.random_pose(random)
    target = se3.transform(T, scale * source) + random.normal(0, 0.01, source.shape)
    target[:wrong] = random.uniform(-5, 5, (wrong, 3))
    return source, target, T


def test_weighted_kabsch_agrees_with_scipy_and_never_mirrors(random):
    source, weights = random.normal(size=(30, 3)), random.random(30)
    target = source * (1, 1, -1) + 2
    centred = (points - np.average(points, axis=0, weights=weights) for points in (target, source))
    expected = Rotation.align_vectors(*centred, weights)[0].as_matrix()
    np.testing.assert_allclose(kabsch(source, target, weights)[:3, :3], expected, atol=1e-9)


def test_kabsch_finds_a_similarity_in_2d_far_from_the_origin(random):
    source, T = random.normal(size=(5, 2)) + 1e3, np.array([[1.2, -1.6, 5e5], [1.6, 1.2, 5e6], [0, 0, 1]])
    np.testing.assert_allclose(kabsch(source, source @ T[:2, :2].T + T[:2, 2], scale=True), T, atol=1e-5)


@pytest.mark.parametrize(
    "points", [np.zeros((0, 3)), np.ones((5, 3)), np.outer(range(5), [1, 2, 3]), np.eye(3) * np.nan]
)
def test_kabsch_refuses_points_that_fix_nothing(points):
    with pytest.raises(InputError):
        kabsch(points, points)


def test_metrics_on_known_cases(random):
    T, points = se3.from_xyz_rpy([3, 4, 0, 0, 0.5, 0]), random.random((300, 3))
    assert metrics.rotation_error(T, np.eye(4)) == pytest.approx(0.5)
    assert metrics.translation_error(T, np.eye(4)) == pytest.approx(5)
    assert metrics.point_error(points, se3.from_xyz_rpy([3, 4, 0, 0, 0, 0]), np.eye(4)) == pytest.approx(5)
    assert metrics.registration_recall([T, np.eye(4)], [T, T], 0.1, 10) == 0.5
    assert metrics.inlier_ratio(np.eye(3), np.diag([1, 1, 2]), np.eye(4), 0.5) == pytest.approx(2 / 3)
    assert metrics.feature_match_recall([0.01, 0.2, 0.3, 0.06]) == 0.75
    assert metrics.chamfer_distance(np.zeros((1, 3)), np.array([[1, 0, 0], [3, 0, 0]])) == pytest.approx(3)
    other = random.random((200, 3))
    clouds = (o3d.geometry.PointCloud(o3d.utility.Vector3dVector(cloud)) for cloud in (points, other))
    expected = o3d.pipelines.registration.evaluate_registration(*clouds, 0.1)
    assert metrics.fitness_and_rmse(points, other, np.eye(4), 0.1) == pytest.approx(
        (expected.fitness, expected.inlier_rmse)
    )


def test_mutual_matches_agree_with_brute_force(random):
    a, b = (Features(random.random((count, 3)), random.random((count, 8)), 1.0) for count in (200, 5000))
    distances = np.linalg.norm(a.descriptors[:, None] - b.descriptors, axis=2)
    expected = [[i, j] for i, j in enumerate(distances.argmin(axis=1)) if distances[:, j].argmin() == i]
    assert match(a, b).tolist() == expected


def test_the_tuple_test_keeps_the_right_matches(random):
    assert (tuple_test(*corrupted_matches(random, 700)[:2]) >= 700).mean() > 0.95


def test_ransac_finds_a_pose_from_two_percent(random):
    source, target, T = corrupted_matches(random, 980)
    poses, inliers = ransac(source, target, 0.04)
    assert metrics.point_error(source, poses[0], T) < 0.02 and inliers[0] >= 19


def test_proposals_include_every_turn_of_a_star(random):
    found = propose(describe(shapes.star(random), 0.06), describe(shapes.star(random), 0.06))
    for turn in range(5):
        T = se3.from_xyz_rpy([0, 0, 0, 0, 0, turn * 2 * math.pi / 5])
        assert sum(metrics.rotation_error(proposal.T_target_source, T) < 0.15 for proposal in found) == 1


def test_nothing_is_proposed_for_isolated_points():
    lonely = describe(np.eye(3) * 100, 1.0)
    assert propose(lonely, lonely) == []


def test_the_clique_is_as_large_as_brute_force_finds(random):
    for _ in range(20):
        joined = np.triu(random.random((40, 40)) < 0.4, 1)
        joined |= joined.T
        cliques, size = [(k,) for k in range(40)], 1
        while cliques := [(*c, k) for c in cliques for k in range(c[-1], 40) if joined[k, c].all()]:
            size += 1
        found = maximum_clique(joined)
        assert len(found) == size and all(joined[pair] for pair in itertools.combinations(found, 2))


def test_teaser_survives_99_percent_of_wrong_matches(random):
    for _ in range(10):
        source, target, T = corrupted_matches(random, 990)
        found, inliers = teaser(source, target, 0.035)
        assert metrics.point_error(source, found, T) < 0.03 and inliers.min() >= 990


def test_teaser_finds_a_scale(random):
    source, target, T = corrupted_matches(random, 800, scale=2.5)
    np.testing.assert_allclose(teaser(source, target, 0.035, scale=True)[0], T @ np.diag([2.5, 2.5, 2.5, 1]), atol=0.02)


def test_goicp_finds_any_rotation(random):
    target = shapes.object_views(random, [0.5])[0][0]
    source, _, T = shapes.scrambled((target[random.choice(len(target), 300)], target, np.eye(4)), random)
    best = goicp(source, target, 0.005, time_limit=600)
    assert best.finished and metrics.point_error(source, best.T_target_source, T) < 0.02


def test_goicp_reports_the_gap_that_its_time_limit_leaves(random):
    best = goicp(shapes.star(random, 300), shapes.terrain(random, 500), 1e-4, time_limit=1e-6)
    assert not best.finished and 1e-4 < best.gap <= best.error


def test_nonrigid_cpd_recovers_a_bend_that_icp_cannot(random):
    source = voxel_centroids(shapes.terrain(random, 5000), 0.04)
    bent = source + np.outer((source[:, 0] - 0.5) ** 2, (0, 0.3, 0.6))
    target = random.permutation(bent + random.normal(0, 0.001, bent.shape))
    rigid = se3.transform(Icp(target, "point", 0.04).fit(source, np.eye(4), 1.0).T_target_source, source)
    assert np.linalg.norm(nonrigid_cpd(source, target)(source) - bent, axis=1).mean() < 0.002
    assert np.linalg.norm(rigid - bent, axis=1).mean() > 0.03


def test_cpd_holds_no_table_of_all_pairs(random):
    source, target = shapes.terrain(random, 10_000), shapes.terrain(random, 10_000)
    tracemalloc.start()
    nonrigid_cpd(source, target, iterations=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize("options", [{"trim": 0.35}, *({"kernel": name} for name in KERNEL_NAMES[1:])], ids=str)
def test_trimming_and_kernels_resist_a_part_that_moved(random, options):
    assert set(KERNELS) == set(KERNEL_NAMES)
    target = voxel_centroids(shapes.terrain(random, 10_000), 0.025)
    source = target + np.outer(random.random(len(target)) < 0.3, (0, 0, 0.06))
    fits = (Icp(target, "plane", 0.025).fit(source, np.eye(4), 0.1, **chosen) for chosen in ({}, options))
    plain, robust = (metrics.point_error(source, fit.T_target_source, np.eye(4)) for fit in fits)
    assert robust < 0.5 * plain


def test_the_pose_graph_closes_a_loop_and_drops_a_false_one(random):
    truth = [se3.from_xyz_rpy([100 + 5 * math.cos(a), 5 * math.sin(a), 0, 0, 0, a]) for a in np.linspace(0, 6, 12)]
    information = point_information(random.normal(0, 3, (500, 3)))

    def edge(source, target, noise, uncertain):
        T = se3.invert(truth[target]) @ truth[source] @ se3.exp(random.normal(0, noise, 6))
        return Edge(source, target, T, information, uncertain)

    chain = [edge(k + 1, k, 0.005, False) for k in range(11)]
    drifted = list(itertools.accumulate((link.T_target_source for link in chain), np.matmul, initial=truth[0]))
    poses, kept = optimize(drifted, [*chain, edge(11, 0, 0, True), edge(2, 7, 0.5, True)], 0.2)
    assert kept == [True] * 12 + [False]
    assert se3.separation(poses[-1], truth[-1])[0] < 0.2 * se3.separation(drifted[-1], truth[-1])[0]
