import math

import numpy as np
import pytest

from benchmarks import shapes
from registration_ros import register
from registration_ros.geometry import se3
from registration_ros.registration import metrics
from registration_ros.registration.options import LOCAL_METHODS

ROOM = np.array([[0, 0], [7, 0], [7, 2], [9, 2], [9, 6], [5, 6], [5, 5], [3, 5], [2, 7], [0, 7.0]])
BOX = np.array([[0, 0], [8, 0], [8, 5], [0, 5.0]])


def scans(corners, seed=0):
    """Two outlines as N x 3, each without another part."""
    random = np.random.default_rng(seed)
    source, target = (
        shapes.prism(random, corners, 0.0, 600) + random.normal(0, (0.01, 0.01, 0), (600, 3)) for _ in "ab"
    )
    T = se3.from_xyz_rpy([*random.uniform(-20, 20, 2), 0, 0, 0, random.uniform(1, 5)])
    return se3.transform(se3.invert(T), source[source[:, 0] > 1]), target[target[:, 1] > 0.5], T


@pytest.mark.parametrize("seed", range(4))
def test_two_scans_register_as_pairs_of_numbers_and_as_flat_clouds(seed):
    source, target, T = scans(ROOM, seed)
    result = register(source[:, :2], target[:, :2])
    assert result.accepted and metrics.point_error(source, result.transform, T) < 0.02
    raised = register(source + np.array([0, 0, 0.2]), target + np.array([0, 0, 1.5]))
    assert raised.accepted
    np.testing.assert_allclose(raised.transform, se3.from_xyz_rpy([0, 0, 1.3, 0, 0, 0]) @ T, atol=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_flat_cloud_may_lie_in_any_plane(seed):
    source, target, T = scans(ROOM)
    on_its_side = se3.from_xyz_rpy([1, 2, 3, math.pi / 2, 0, seed])
    source, target, T = shapes.scrambled(
        (source, se3.transform(on_its_side, target), on_its_side @ T), np.random.default_rng(seed)
    )
    result = register(source, target)
    assert result.accepted and metrics.point_error(source, result.transform, T) < 0.02


@pytest.mark.parametrize("method", [*LOCAL_METHODS, "teaser"])
def test_named_methods_stay_in_the_plane(method):
    source, target, T = scans(ROOM)
    guess = (se3.from_xyz_rpy([0.1, -0.1, 0, 0, 0, 0.03]) @ T)[np.ix_([0, 1, 3], [0, 1, 3])]
    result = register(source[:, :2], target[:, :2], method, init=guess, **({"trim": 0.2} if method == "point" else {}))
    assert result.accepted and metrics.point_error(source, result.transform, T) < 0.05
    np.testing.assert_allclose(result.transform[2], (0, 0, 1, 0), atol=1e-9)


def test_outlines_that_fit_in_several_ways_or_none_are_refused():
    random = np.random.default_rng(0)
    box = shapes.prism(random, BOX, 0.0, 600)
    assert register(box, box).reason == "symmetric"
    corridor = np.column_stack([random.uniform(0, 12, 500), 2 * (np.arange(500) % 2) + random.normal(0, 0.01, 500)])
    assert register(corridor[:250], corridor[250:]).reason == "degenerate"
    source, target, _ = scans(ROOM)
    assert not register(source * (-1, 1, 1), target).accepted
    assert not register(source, box).accepted
    assert register(*random.random((2, 5000, 2))).reason == "degenerate"
