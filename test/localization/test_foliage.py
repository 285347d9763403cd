"""Like rows of bushes on rough ground, seen twice a second with no odometry."""

import numpy as np
import pytest
from drive_rig import SECOND

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud
from registration_ros.localization.prior_map import PriorMap


def plantation(random, pitch, radius):
    """Rows along x, which end at x = 60, and grass all around."""
    centres = np.array([(x, y, 1.2) for x in np.arange(60, -20, -pitch) for y in np.arange(-13.5, 14, 3)])
    centres += random.normal(0, 0.05, centres.shape)
    leaves = random.normal(size=(len(centres), 300, 3))
    leaves *= radius * random.uniform(0.7, 1.2, (len(centres), 300, 1)) / np.linalg.norm(leaves, axis=2, keepdims=True)
    grass = random.uniform((-20, -25, 0), (90, 25, 0.12), (150_000, 3))
    return np.vstack([(centres[:, None] + leaves).reshape(-1, 3), grass])


def errors_along(localizer, points, path, random, reach):
    """Of the trusted poses, in metres."""
    errors = []
    for k, x in enumerate(path):
        T = se3.from_xyz_rpy([x, 0, 1, *random.normal(0, 0.015, 3) * (k > 0)])
        near = points[np.linalg.norm(points - T[:3, 3], axis=1) < reach]
        seen = se3.transform(se3.invert(T), random.choice(near, 3000)) + random.normal(0, 0.03, (3000, 3))
        stamp_ns = round((100 + k / 2 + random.normal(0, 0.04)) * SECOND)
        localizer.add_cloud(Cloud(stamp_ns, "base_link", np.pad(seen, ((0, 0), (0, 1))).astype(np.float32)), "points")
        errors += [np.linalg.norm(one.T_map_base[:3, 3] - T[:3, 3]) for one in localizer.flush() if one.state.trusted]
    return np.array(errors)


@pytest.mark.parametrize("seed", range(3))
def test_a_start_at_speed_finds_the_right_bush_and_holds_past_the_ends_of_the_rows(seed):
    random = np.random.default_rng(seed)
    points, path = plantation(random, 1.0, 0.45), np.arange(52, 70, 0.7)
    localizer = Localizer(Settings(initial_pose=(52, 0, 1, 0, 0, 0)), PriorMap.build(points, Settings()))
    errors = errors_along(localizer, points, path, random, 15)
    assert len(errors) == len(path) and errors.max() < 0.2


def test_with_no_map_it_does_not_leap_back_a_bush():
    random = np.random.default_rng(0)
    points, path = plantation(random, 3.0, 0.9), np.cumsum([0, 0.5, 1, 1.5, *[1.8] * 22])
    errors = errors_along(Localizer(Settings(initial_pose=(0, 0, 1, 0, 0, 0)), None), points, path, random, 10)
    assert len(errors) == len(path) and errors.max() < 1


def test_hedges_that_are_a_fog_do_not_pass_for_a_fix():
    """Each scan sees other leaves than the map has, and the vehicle speeds up unseen."""
    random, path = np.random.default_rng(0), np.cumsum([0, *[0.0] * 5, *np.linspace(0, 0.5, 10)])

    def hedges():
        leaves = random.uniform((-20, -0.4, 0), (30, 0.4, 2), (300_000, 3))
        leaves[:, 1] += random.choice([-4.5, -1.5, 1.5, 4.5], len(leaves))
        return np.vstack([leaves, random.uniform((-20, -5, 0), (30, 5, 0.05), (100_000, 3))])

    wall = random.uniform((-9, -5, 0), (-9, 5, 4), (20_000, 3))  # shows where the drive begins
    prior = PriorMap.build(np.vstack([hedges(), wall]), Settings())
    localizer = Localizer(Settings(initial_pose=(0, 0, 1, 0, 0, 0)), prior)
    errors = errors_along(localizer, np.vstack([hedges(), wall]), path, random, 10)
    assert 0 < len(errors) < len(path) and errors.max() < 0.5
