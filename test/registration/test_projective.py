import math

import numpy as np
import pytest

from benchmarks import depth_pairs, shapes
from registration_ros import InputError, register, register_depth
from registration_ros.geometry import se3
from registration_ros.geometry.depth import depth_to_points

CAMERA = shapes.WIDE_CAMERA


@pytest.fixture(scope="module")
def room():
    return shapes.room_images(np.random.default_rng(0), 0.08, 0.1)


def is_exact(T, T_true):
    metres, radians = se3.separation(T, T_true)
    return metres < 0.005 and radians < math.radians(0.2)


def test_millimetres_with_holes_and_a_larger_image_give_the_same_motion(room):
    *images, T = room
    images = [np.round(1000 * np.kron(depth, np.ones((4, 4)))).astype(np.uint16) for depth in images]
    images[0][100:200, 100:300] = 0
    result = register_depth(*images, 440, 440, 319.5, 239.5, unit=0.001)
    assert result.accepted and is_exact(result.transform, T) and result.errors[-1] < result.errors[0]


def test_a_cameras_clouds_need_no_intrinsics(room):
    source, target = (depth_to_points(depth, *CAMERA).astype(np.float32).reshape(120, 160, 3) for depth in room[:2])
    source[:30, :50] = np.nan
    result = register(source, target, "projective")
    assert result.accepted and is_exact(result.transform, room[2])
    with pytest.raises(InputError, match="not depth images"):
        register(source, se3.transform(room[2], target.reshape(-1, 3)), "projective")


def test_a_long_step_is_refused_and_a_guess_mends_it():
    source, target, T = shapes.room_images(np.random.default_rng(0), 0.6, 0.3)
    assert not register_depth(source, target, *CAMERA).accepted
    result = register_depth(source, target, *CAMERA, init=se3.from_xyz_rpy([0.05, 0, 0, 0, 0.05, 0]) @ T)
    assert result.accepted and is_exact(result.transform, T)


def test_a_bare_wall_is_degenerate():
    source, target = np.random.default_rng(0).normal(2, 0.005, (2, 120, 160))
    assert register_depth(source, target, *CAMERA).reason == "degenerate"


@pytest.mark.parametrize(
    ("image", "words"),
    [(np.ones((60, 80)), "one camera"), (np.ones((120, 160, 3)), "one channel"), (np.zeros((120, 160)), "no depths")],
)
def test_bad_images_are_named(room, image, words):
    with pytest.raises(InputError, match=words):
        register_depth(image, room[1], *CAMERA)


def test_a_real_camera_is_followed_as_exactly_as_by_open3d(shared):
    ours, *theirs = depth_pairs.table(list(depth_pairs.recorded(shared / "data/recordings/kitchen"))[::4]).rows
    assert all(ours[error] < 1.1 * row[error] for row in theirs for error in ("RMS mm", "RMS degrees"))
