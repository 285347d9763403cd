import numpy as np
import open3d as o3d
import pytest
from scipy.spatial.distance import cdist

from registration_ros import InputError
from registration_ros.geometry import filters, se3
from registration_ros.geometry.depth import depth_to_points
from registration_ros.geometry.distinct import distinct
from registration_ros.geometry.neighbours import close_pairs
from registration_ros.geometry.normals import estimate_normals
from registration_ros.geometry.voxels import voxel_centroids, voxelize


@pytest.mark.parametrize("offset", [0.0, -5.4e6])
def test_centroids_are_the_means_of_their_voxels(offset):
    points = np.random.default_rng(0).normal(size=(3000, 3)) + offset
    points[7] = 1e15
    cells, labels = np.unique(np.floor(points / 0.5), axis=0, return_inverse=True)
    centroids, found = voxelize(points, 0.5)
    expected = np.array([points[labels.ravel() == k].mean(axis=0) for k in range(len(cells))])
    assert len(centroids) == len(cells)
    np.testing.assert_allclose(centroids[found], expected[labels.ravel()], atol=1e-7, rtol=0)


def test_voxels_skip_non_finite_points_and_refuse_a_bad_size():
    assert voxel_centroids([[np.nan, 0, 0], [1, 2, 3], [0, np.inf, 0]], 1).tolist() == [[1, 2, 3]]
    assert voxel_centroids(np.zeros((0, 3)), 1).shape == (0, 3)
    with pytest.raises(InputError, match="positive"):
        voxel_centroids(np.ones((5, 3)), 0)


def test_outlier_filters_match_brute_force():
    points = np.random.default_rng(0).normal(size=(500, 3))
    distances = np.sort(cdist(points, points))
    spacing = distances[:, 1:9].mean(axis=1)
    assert np.array_equal(filters.radius_inliers(points, 0.4), distances[:, 2] < 0.4)
    assert np.array_equal(filters.statistical_inliers(points, 1.0), spacing < spacing.mean() + spacing.std())


def test_close_pairs_match_brute_force_and_a_crowd_is_thinned():
    points = np.random.default_rng(0).normal(size=(600, 3))
    points[:2] = (1e9, 0, 0), (1e9, 0.5, 0)
    expected = np.argwhere(np.triu(cdist(points, points) <= 1.5, 1)).tolist()
    assert sorted(np.sort(close_pairs(points, 1.5)).tolist()) == expected
    thinned = close_pairs(points, 1.5, 10)
    assert np.bincount(thinned[:, 0]).max() == 10 and len(np.unique(thinned, axis=0)) == len(thinned)


def test_distinct_poses_match_brute_force():
    random = np.random.default_rng(0)
    points, poses = random.normal(5, (3, 1, 0), (50, 3)), [se3.exp(random.normal(0, 0.2, 6)) for _ in range(200)]
    moved, expected = [se3.transform(T, points) for T in poses], []
    for k in range(200):
        if all(((moved[k] - moved[earlier]) ** 2).sum(axis=1).mean() > 1.5**2 for earlier in expected):
            expected.append(k)
    assert distinct(np.array(poses), points, 1.5, 200).tolist() == expected and 5 < len(expected) < 100
    assert distinct(np.array(poses), points, 1.5, 5).tolist() == expected[:5]


def test_a_sloping_floor_is_removed_and_a_wall_alone_is_kept():
    random = np.random.default_rng(0)
    floor, wall = random.uniform(0, (20, 20, 0.02), (400, 3)), random.uniform((0, 0, 0.2), (20, 0, 5), (1600, 3))
    keep = filters.above_ground(se3.transform(se3.from_xyz_rpy([3, 1, -2, 0.1, 0, 1]), np.vstack([floor, wall])))
    assert not keep[:400].any() and keep[400:].all()
    assert filters.above_ground(wall).all()


def test_normals_of_a_sphere_face_outward_or_the_viewpoint():
    points = np.random.default_rng(0).normal(size=(3000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    assert (estimate_normals(points, 0.25) * points).sum(axis=1).min() > 0.98
    assert (estimate_normals(points, 0.25, (0, 0, 0)) * points).sum(axis=1).max() < -0.98


def test_depth_images_agree_with_open3d():
    depth = np.random.default_rng(0).integers(0, 5, (12, 16)).astype(np.uint16) * 700
    camera = o3d.camera.PinholeCameraIntrinsic(16, 12, 20, 21, 7.5, 6)
    expected = o3d.geometry.PointCloud.create_from_depth_image(o3d.geometry.Image(depth), camera).points
    np.testing.assert_allclose(depth_to_points(depth, 20, 21, 7.5, 6, 0.001), expected, atol=1e-6)
