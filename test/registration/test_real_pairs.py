import math

import numpy as np
import open3d as o3d
import pytest

from benchmarks import pairs, shapes
from registration_ros import register
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration import metrics
from registration_ros.registration.goicp import goicp


@pytest.fixture(scope="module")
def real(shared):
    return dict(pairs.folder_pairs(shared / "data" / "pairs"))


@pytest.mark.parametrize(("method", "least", "most"), [("plane", 0.0, 0.25), ("point", 1.5, 2.5)])
def test_textbook_icp_on_the_bunny_agrees_with_open3d(real, method, least, most):
    source, target, T = real["pairs/bunny"]
    result = register(source, target, method, voxel=0.0042, cutoff=0.01)
    api = o3d.pipelines.registration
    clouds = [o3d.geometry.PointCloud(o3d.utility.Vector3dVector(voxel_centroids(p, 0.0042))) for p in (source, target)]
    clouds[1].estimate_normals(o3d.geometry.KDTreeSearchParamRadius(0.0084))
    estimate = (
        api.TransformationEstimationPointToPlane() if method == "plane" else api.TransformationEstimationPointToPoint()
    )
    expected = api.registration_icp(*clouds, 0.01, np.eye(4), estimate, api.ICPConvergenceCriteria(max_iteration=100))
    assert least < math.degrees(metrics.rotation_error(result.transform, T)) < most
    assert math.degrees(metrics.rotation_error(result.transform, expected.transformation)) < 0.1
    assert method == "point" or len(result.errors) <= 25


@pytest.mark.parametrize("method", ["auto", "fgr", "teaser"])
def test_real_pairs_from_random_poses(real, method):
    errors = []
    for name, pair in real.items():
        if method == "auto" or "range" in name:
            result = pairs.compare(pair, 3, method, peer=lambda *_: (np.eye(4), 0.0))
            assert result.accepted == result.ours.within_2_degrees == 3, name
            errors += [result.ours.mean_rmse] * ("range" in name)
    assert len(errors) == 5 and np.mean(errors) < 0.004


def test_no_real_cloud_is_accepted_on_another(real):
    clouds = [source / source.std(axis=0).sum() for source, _, _ in real.values()]
    assert not any(register(clouds[k - 1], clouds[k]).accepted for k in range(len(clouds)))


def test_goicp_finds_the_bunny(real):
    random = np.random.default_rng(0)
    source, target, T = shapes.scrambled(real["pairs/bunny"], random)
    best = goicp(source[random.choice(len(source), 1000)], target, 0.001, time_limit=600)
    assert math.degrees(metrics.rotation_error(best.T_target_source, T)) < 2


def test_the_benchmarks_open3d_recipe_works(real):
    source, target, T = real["pairs/bunny"]
    o3d.utility.random.seed(0)
    assert math.degrees(metrics.rotation_error(pairs.open3d_recipe(source, target, 0.0042)[0], T)) < 2
