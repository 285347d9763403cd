"""The map of planar patches, and the ICP that runs against it."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

from registration_ros.errors import InputError
from registration_ros.fitting.plane_model import TIME
from registration_ros.fitting.surface_icp import align, as_source, loose_prior, usual_noise
from registration_ros.geometry import se3
from registration_ros.geometry.rays import CLEAR, OTHER, WALL
from registration_ros.geometry.surface import Surface

SIZE, HALF = 0.1, np.array([4.03, 3.02, 1.54])


def room(count, seed, axes=(0, 1, 2)):
    """Points on those pairs of a box's faces, and the axis of each one's face."""
    random = np.random.default_rng(seed)
    points, faces = random.uniform(-HALF, HALF, (count, 3)), random.choice(axes, count)
    points[np.arange(count), faces] = HALF[faces] * random.choice([-1, 1], count) + random.normal(0, 0.003, count)
    return points, faces


@pytest.fixture(scope="module")
def surface():
    return Surface.of(room(100_000, 0)[0], SIZE)


def fit_of(surface, source, guess, reach=0.8, prior=None):
    return align(surface, source, guess, reach, prior or loose_prior(surface), usual_noise(surface))


@pytest.mark.parametrize("levels", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_lookups_agree_with_an_exact_search(seed, levels):
    random, reach = np.random.default_rng(seed), SIZE * 4 ** (levels - 1)
    points = random.uniform(-12, 12, (3000, 3)) * reach + random.uniform(-500, 500, 3)
    surface, queries = Surface.of(points, SIZE), points + random.normal(0, reach, points.shape)
    found, exact = surface.nearest(queries, levels), cKDTree(surface.points).query(queries)[0]
    assert (found[exact < 0.99 * reach] >= 0).all()
    gaps = np.linalg.norm(surface.points[found] - queries, axis=1)[found >= 0]
    assert (gaps <= exact[found >= 0] + np.sqrt(3) * reach * (1 if levels == 1 else 2)).all()
    assert (surface.nearest(queries + 100 * reach, levels) == -1).all()


def test_there_is_one_patch_for_each_cell_however_the_points_come():
    cells = np.random.default_rng(0).integers(-25, 25, (30_000, 3))
    surface = Surface.empty(SIZE)
    for some in np.array_split((cells + 0.5) * SIZE, [0, 1, 5, 9000]):
        surface.insert(some)
    assert len(surface) == len(np.unique(cells, axis=0))
    assert np.array_equal(surface.nearest(surface.centroids[: len(surface)]), np.arange(len(surface)))


def test_patches_lie_in_the_true_planes(surface):
    points, faces = room(2000, 1)
    clear = np.sort(HALF - np.abs(points), axis=1)[:, 1] > 3 * SIZE
    patches, rows, faces = surface.patches[surface.nearest(points[clear])], np.arange(clear.sum()), faces[clear]
    assert np.abs(patches[rows, 3 + faces]).min() > 0.99
    assert np.abs(np.abs(patches[rows, faces]) - HALF[faces]).max() < 0.01


def test_a_surface_forgets_some_patches_and_can_grow_again(surface):
    distances = np.linalg.norm(surface.centroids[: len(surface), :3] - (3.0, 2.0, 0.0), axis=1)
    near = surface.only(np.flatnonzero(distances < 2.5))
    assert np.array_equal(near.points, surface.points[distances < 2.5])
    inner, outer = surface.points[distances < 2.2], surface.points[distances > 3]
    assert np.array_equal(near.points[near.nearest(inner)], surface.points[surface.nearest(inner)])
    assert (near.nearest(outer) == -1).all()
    near.insert(outer)
    assert (near.nearest(outer) >= 0).all()
    assert len(surface.only(np.zeros(0, int))) == 0


def test_points_too_far_out_for_a_key_are_refused():
    with pytest.raises(InputError, match="strays"):
        Surface.of(np.array([[0, 0, 0], [1e6, 0, 0]]), SIZE)


def test_rays_are_pierced_only_if_they_end_behind_a_surface(surface):
    points, starts, walls = room(1000, 2)[0], np.zeros((1000, 3)), np.ones(len(surface), bool)
    for scale in (0.6, 1.0):
        assert (surface.pierced(walls, starts, scale * points) == CLEAR).all()
    assert np.mean(surface.pierced(walls, starts, 1.5 * points) == WALL) > 0.8
    assert np.mean(surface.pierced(~walls, starts, 1.5 * points) == OTHER) > 0.8


@pytest.mark.parametrize("seed", range(5))
def test_the_icp_finds_a_known_pose_among_outliers(surface, seed):
    random = np.random.default_rng(seed)
    T = se3.from_xyz_rpy(random.uniform(-1, 1, 6))
    points = np.vstack([room(1400, seed + 1)[0], random.uniform(-0.7 * HALF, 0.7 * HALF, (600, 3))])
    guess = T @ se3.from_xyz_rpy([*random.uniform(-0.3, 0.3, 3), *random.uniform(-0.06, 0.06, 3)])
    fit = fit_of(surface, as_source(se3.transform(se3.invert(T), points)), guess)
    assert max(se3.separation(fit.T_target_source, T)) < 0.002
    assert fit.weak == () and fit.fitness == pytest.approx(0.7, abs=0.02) and (fit.hits[1400:] == -1).all()


def test_the_icp_finds_the_velocity_that_skewed_a_scan(surface):
    source, velocity = as_source(room(2000, 1)[0]), np.array([1.5, -0.5, 0, 0, 0, 0.6])
    source[:, TIME] = np.linspace(-0.05, 0.05, len(source))
    for row in source:
        row[:3] = se3.transform(se3.invert(se3.exp(velocity * float(row[TIME]))), row[:3])
    prior = loose_prior(surface)._replace(covariance=np.eye(12))
    assert np.allclose(fit_of(surface, source, np.eye(4), prior=prior).velocity, velocity, atol=0.03)


@pytest.mark.parametrize(
    ("axes", "weak"), [((1, 2), ("x",)), ((0, 2), ("y",)), ((0, 1), ("z",)), ((2,), ("x", "y", "yaw"))]
)
def test_directions_that_the_scene_leaves_open_are_named_and_stay_as_guessed(axes, weak):
    surface, points = Surface.of(room(60_000, 0, axes)[0], SIZE), room(4000, 1, axes)[0]
    points = points[np.sort(HALF - np.abs(points), axis=1)[:, 1] > 0.4]
    fit = fit_of(surface, as_source(points), se3.from_xyz_rpy([0.1, 0.1, 0.1, 0, 0, 0]), 0.3)
    assert fit.weak == weak
    assert np.allclose(fit.T_target_source[:3, 3], [0.1 * (name in weak) for name in "xyz"], atol=0.003)


@pytest.mark.parametrize("count", [0, 1, 100])
def test_points_that_meet_nothing_leave_the_guess_alone(surface, count):
    fit = fit_of(surface, as_source(room(count, 0)[0] + 100), np.eye(4))
    assert np.allclose(fit.T_target_source, np.eye(4)) and fit.fitness == 0 and len(fit.weak) == 6
