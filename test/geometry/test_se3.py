import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from registration_ros.errors import InputError
from registration_ros.geometry import se3

_AXES = np.vstack([np.eye(3), [[0.6, 0.8, 0], [0, -0.6, 0.8]]])
TURNS = [
    *Rotation.random(200, random_state=0),
    *(
        Rotation.from_rotvec(angle * axis)
        for axis in _AXES
        for angle in (0, 1e-13, 1e-7, np.pi / 2, np.pi - 1e-7, np.pi)
    ),
    *(Rotation.from_euler("xyz", [0.3, pitch, -1.1]) for pitch in (np.pi / 2, -np.pi / 2)),
]


def poses():
    for turn, xyz in zip(TURNS, np.random.default_rng(0).normal(0, 50, (len(TURNS), 3)), strict=True):
        T = np.eye(4)
        T[:3, :3], T[:3, 3] = turn.as_matrix(), xyz
        yield turn, xyz, T


def test_quaternions_agree_with_scipy():
    for turn, xyz, T in poses():
        assert np.allclose(se3.from_xyz_quaternion([*xyz, *-1.05 * turn.as_quat()]), T, 0, 1e-12)
        row = se3.to_xyz_quaternion(T)
        assert np.allclose(row[:3], xyz) and abs(turn.as_quat() @ row[3:]) == pytest.approx(1, abs=1e-12)


def test_angles_are_about_fixed_axes_even_at_the_poles():
    for turn, _, T in poses():
        pose = se3.to_xyz_rpy(T)
        assert (Rotation.from_euler("xyz", pose[3:]) * turn.inv()).magnitude() < 1e-7
        assert np.allclose(se3.from_xyz_rpy(pose), T, 0, 1e-7)


def test_exp_and_log_agree_with_rotation_vectors():
    for turn, xyz, T in poses():
        assert np.allclose(se3.exp(np.append(xyz, turn.as_rotvec())), T, 0, 1e-12)
        assert np.allclose(se3.exp(se3.log(T)), T, 0, 1e-12)
        assert np.linalg.norm(se3.log(T)[3:]) == pytest.approx(turn.magnitude(), abs=1e-12)


def test_products_inverses_and_distances():
    every = list(poses())
    for (turn_a, xyz_a, A), (turn_b, xyz_b, B) in zip(every, every[::-1], strict=True):
        assert np.allclose(se3.compose(se3.invert(A), B), np.linalg.solve(A, B))
        assert np.allclose(se3.transform(A, xyz_b[None]), turn_a.apply(xyz_b) + xyz_a)
        assert np.allclose(se3.separation(A, B), [np.linalg.norm(xyz_a - xyz_b), (turn_a.inv() * turn_b).magnitude()])


@pytest.mark.parametrize(
    "pose", [[0] * 7, [np.inf, 0, 0, 0, 0, 0, 1], [0, 0, 0, np.nan, 0, 0, 1], [0, 0, 0, 0, 0, 0, 2]]
)
def test_an_invalid_pose_is_refused(pose):
    with pytest.raises(InputError, match="quaternion"):
        se3.from_xyz_quaternion(pose)
