"""The saved pose, and atomic writing."""

import numpy as np
import pytest

from registration_ros.errors import InputError
from registration_ros.geometry.se3 import from_xyz_rpy
from registration_ros.io.atomic import atomic_write, write_text
from registration_ros.io.saved_pose import load_pose, save_pose


def test_a_saved_pose_belongs_to_its_map(tmp_path):
    path, T = tmp_path / "new" / "pose.json", from_xyz_rpy([512_345.678, 5_403_210.123, 3, 0.1, -0.2, 3])
    assert load_pose(path, "a") is None
    save_pose(path, T, "a")
    with pytest.raises(InputError):
        save_pose(path, T * np.nan, "a")
    np.testing.assert_allclose(load_pose(path, "a"), T, rtol=0, atol=1e-9)
    assert load_pose(path, "b") is None
    good = path.read_text()
    for text in ("", "[]", good[:40], good.replace('"format": 1', '"format": 2'), good.replace("512345.678", "NaN")):
        path.write_text(text)
        with pytest.raises(InputError, match="delete the file"):
            load_pose(path, "a")


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    write_text(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "a") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
