import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from registration_ros.errors import InputError
from registration_ros.localization.frames import MOST_FRAMES, FrameHistory
from registration_ros.localization.messages import Transform

SECOND = 10**9


def at(x):
    return (float(x), 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)


def test_any_two_frames_of_a_moving_tree_agree_with_scipy():
    random, frames, stamps = np.random.default_rng(0), FrameHistory(), np.arange(5) * SECOND // 5
    T_root = {0: np.eye(4)}
    for child in range(1, 12):
        parent, static = int(random.integers(child)), child % 3 == 0
        xyz, turns = random.normal(size=(5, 3)), Rotation.random(5, random_state=child)
        for k in [0] if static else random.permutation(5):  # out of order
            frames.add(Transform(str(parent), str(child), int(stamps[k]), (*xyz[k], *turns[int(k)].as_quat())), static)
        T, when = np.eye(4), 0 if static else 0.33 * SECOND
        T[:3, :3], T[:3, 3] = Slerp(stamps, turns)(when).as_matrix(), [np.interp(when, stamps, v) for v in xyz.T]
        T_root[child] = T_root[parent] @ T
    for a in T_root:
        assert frames.root(str(a)) == "0"
        for b in T_root:
            assert np.allclose(frames.lookup(str(a), str(b), 330_000_000), np.linalg.inv(T_root[a]) @ T_root[b])


def test_nothing_is_extrapolated_or_guessed_across_a_silence():
    frames = FrameHistory()
    for seconds in (1, 2, 7):
        frames.add(Transform("odom", "base", seconds * SECOND, at(seconds)))
    assert frames.lookup("odom", "base", 3 * SECOND // 2)[0, 3] == pytest.approx(1.5)
    assert all(frames.lookup("odom", "base", stamp_ns) is None for stamp_ns in (SECOND - 1, 4 * SECOND, 7 * SECOND + 1))
    assert frames.lookup("odom", "elsewhere", SECOND) is None


def test_a_static_transform_may_be_replaced_and_a_result_may_be_written_to():
    frames = FrameHistory()
    for x in (1, 2):
        frames.add(Transform("base", "lidar", 0, at(x)), static=True)
        frames.lookup("base", "lidar", 5)[0, 3] = 99
        assert frames.lookup("base", "lidar", 5)[0, 3] == x


def test_a_clock_set_back_replaces_the_history_and_a_stray_stamp_does_not():
    frames = FrameHistory()
    for tenths in (500, 501, 3, 502, 90_000, 503):
        frames.add(Transform("odom", "base", tenths * SECOND // 10, at(tenths)))
    assert frames.lookup("odom", "base", 50_050_000_000)[0, 3] == pytest.approx(500.5)
    assert frames.newest("odom", "base") == 50_300_000_000
    for tenths in (1, 2, 3):
        frames.add(Transform("odom", "base", tenths * SECOND // 10, at(tenths)))
    assert frames.lookup("odom", "base", 50_050_000_000) is None
    assert frames.lookup("odom", "base", 250_000_000)[0, 3] == pytest.approx(2.5)


def test_old_transforms_are_forgotten_and_made_up_frames_are_refused():
    frames = FrameHistory()
    for k in range(3000):
        frames.add(Transform("odom", "base", k * SECOND // 50, at(k)))
    assert frames.lookup("odom", "base", 40 * SECOND) is None
    assert frames.lookup("odom", "base", 51 * SECOND)[0, 3] == 51 * 50
    with pytest.raises(InputError, match="makes up"):
        for k in range(MOST_FRAMES):
            frames.add(Transform("base", f"tag{k}", 0, at(0)))


def test_a_cycle_does_not_hang_a_lookup():
    frames = FrameHistory()
    for parent, child in ("ab", "bc", "ca"):
        frames.add(Transform(parent, child, 0, at(1)), static=True)
    assert frames.lookup("a", "elsewhere", 0) is None
