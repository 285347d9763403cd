"""Parameter files, the saved pose, and atomic writing."""

import numpy as np
import pytest

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry.se3 import from_xyz_rpy
from registration_ros.io.atomic import atomic_write, write_text
from registration_ros.io.parameters import read_settings, settings_yaml
from registration_ros.io.saved_pose import load_pose, save_pose


@pytest.mark.parametrize(
    "text",
    [
        "/**:\n  ros__parameters:\n    max_range: 40\n    use_sim_time: true\n    tf_rate: 10\n",
        "\ufeff# Forklift\r\n\r\nlocalizer:\r\n  ros__parameters:\r\n    max_range: 4e1\r\n",
        "truck1:\n  localizer:\n    ros__parameters: {max_range: 40.0}\namcl:\n  ros__parameters: {alpha1: 2}\n",
        "/**:\n  ros__parameters: {max_range: 9}\n/truck1/localizer:\n  ros__parameters: {max_range: 40}\n",
        "renamed:\n  ros__parameters: {max_range: 40}\n",
        "max_range: 40\n",
    ],
)
def test_parameter_files(tmp_path, text):
    (tmp_path / "p.yaml").write_bytes(text.encode())
    assert read_settings(tmp_path / "p.yaml") == Settings(max_range=40)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("/**:\n  ros__parameters:\n    max_rnage: 4\n", "did you mean max_range"),
        ("/**:\n  ros__parameters:\n    tf_rate: 0\n", "tf_rate is 0"),
        ("/**:\n  ros_parameters:\n    max_range: 4\n", "two underscores"),
        ("/**:\n  ros__parameters:\n  max_range: 4\n", "indent"),
        ("/**:\n\tros__parameters:\n", "line 2"),
        ("/a/localizer:\n  ros__parameters: {}\n/b/localizer:\n  ros__parameters: {}\n", "keep one"),
    ],
)
def test_bad_parameter_files(tmp_path, text, words):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        read_settings(tmp_path / "p.yaml")


def test_saved_settings_read_back(tmp_path):
    settings = Settings(initial_pose=(1, 2, 3, 0, 0, 1e-7), exclusion_boxes=("mast 0 0 0 1 1 1",), odom_topic="on")
    write_text(tmp_path / "p.yaml", settings_yaml(settings))
    assert read_settings(tmp_path / "p.yaml") == settings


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
