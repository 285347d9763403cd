"""Odometry, clocks, transforms and clouds as they come on a real vehicle, and the faults that name them."""

import math
from dataclasses import replace

import numpy as np
import pytest
from drive_rig import HALL, SECOND, messages, on_clouds, on_odometry, prior_of, run, started, survey

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud, Transform
from registration_ros.localization.prior_map import PriorMap
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import lidar

DRIVE = Drive(HALL, 3, start=12.0)
BRIEF = replace(DRIVE, seconds=0.8)
PAIR = replace(DRIVE, sensors=(lidar(), replace(lidar(), frame="rear", mount=(-0.9, 0.0, 1.2, 0.0, 0.0, 3.0))))


def later(message, seconds):
    return message._replace(stamp_ns=message.stamp_ns + round(seconds * SECOND))


def test_odometry_on_a_topic_may_be_of_another_frame():
    T_base_axle = se3.from_xyz_rpy([-0.8, 0.1, 0.2, 0, 0, 1.0])

    def of_axle(_, edge):
        return edge._replace(child="axle", pose=se3.to_xyz_quaternion(se3.from_xyz_quaternion(edge.pose) @ T_base_axle))

    mounts, localizer = (
        [*DRIVE.mounts(), Transform("base_link", "axle", 0, se3.to_xyz_quaternion(T_base_axle))],
        started(DRIVE),
    )
    outcome = run(localizer, DRIVE, on_odometry(DRIVE, of_axle), mounts, localizer.add_odometry)
    outcome.assert_tracks()
    by_tf = run(started(DRIVE), DRIVE)
    assert np.allclose(outcome.estimates[-1].T_odom_base, by_tf.estimates[-1].T_odom_base, atol=1e-3)


def test_with_no_odometry_the_pose_rests_on_the_scans():
    localizer = started(DRIVE)
    outcome = run(localizer, DRIVE, on_odometry(DRIVE, lambda *_: None))
    outcome.assert_tracks(0.05, 0.9)
    assert localizer.T_map_odom is None and not outcome.faults


def test_a_scan_waits_for_odometry_that_comes_late():
    stream = sorted(messages(DRIVE), key=lambda pair: pair[0] + (0.1 if isinstance(pair[1], Cloud) else 0.25))
    outcome = run(started(DRIVE), DRIVE, stream)
    outcome.assert_tracks()
    assert all(one.T_odom_base is not None for one in outcome.estimates) and not outcome.faults


def test_stale_odometry_is_named_while_it_lasts():
    drive = replace(DRIVE, seconds=5)
    outcome = run(started(drive), drive, on_odometry(drive, lambda t, edge: None if 1 < t < 4 else edge))
    outcome.assert_tracks(0.05)
    assert "stale_odometry" in outcome.between(2, 3).faults
    assert not outcome.between(4.5).faults


@pytest.mark.parametrize("metres", [3.0, 1e4])
def test_odometry_that_leaps_does_not_carry_the_pose(metres):
    def leapt(t, edge):
        return edge._replace(pose=(edge.pose[0] + metres * (t > 1.03), *edge.pose[1:]))

    outcome = run(started(DRIVE), DRIVE, on_odometry(DRIVE, leapt))
    assert outcome.score().wrong == 0
    outcome.between(2).assert_tracks()


@pytest.mark.parametrize("every", [1, 10])
@pytest.mark.parametrize("offset", [-1_749_999_000, -37, 37])
def test_a_sensor_on_its_own_clock_is_named_with_its_offset(offset, every):
    stream = on_clouds(DRIVE, lambda _, cloud: later(cloud, offset))
    stream = ((t, one) for t, one in stream if isinstance(one, Cloud) or round(t * 50) % every == 0)
    outcome = run(started(DRIVE), DRIVE, stream)
    assert not outcome.trusted
    message = outcome.faults["clock_offset"]
    assert float(message.split()[3]) == pytest.approx(offset, abs=0.3) and "restamp" in message


@pytest.mark.parametrize("offset", [-37, 37])
def test_a_second_sensor_on_its_own_clock_does_not_disturb_the_first(offset):
    outcome = run(started(PAIR), PAIR, on_clouds(PAIR, lambda _, cloud: later(cloud, offset * (cloud.frame == "rear"))))
    outcome.between(0, 3).assert_tracks()
    assert len(outcome.trusted) == PAIR.scans
    assert all("clock_offset" in dict(status.faults) for status in outcome.statuses[2:])


@pytest.mark.parametrize("drive", [DRIVE, PAIR], ids=["one sensor", "two sensors"])
def test_a_bag_that_loops_is_tracked_again(drive):
    localizer = started(drive)
    run(localizer, drive)
    again = run(localizer, drive, mounts=[])
    assert "clock_jump" in again.faults
    assert again.score().wrong == 0
    again.between(0.5).assert_tracks()


@pytest.mark.parametrize("odometry", [True, False])
@pytest.mark.parametrize("seconds", [-3600, -0.3, 3, 3600])
def test_one_cloud_with_a_stray_stamp_costs_that_scan_alone(seconds, odometry):
    localizer, stream = started(DRIVE), on_clouds(DRIVE, lambda t, cloud: later(cloud, seconds * (t == 1.5)))
    outcome = run(localizer, DRIVE, (pair for pair in stream if odometry or isinstance(pair[1], Cloud)))
    outcome.assert_tracks(0.05, 0.9)
    assert [one.state.trusted for one in outcome.estimates[14:18]] == [True, False, True, True]
    assert localizer.searches == 1 and localizer.status.dropped == 1 and not outcome.faults


@pytest.mark.parametrize("seconds", [-3600, 3600])
def test_one_transform_with_a_stray_stamp_costs_nothing(seconds):
    outcome = run(started(DRIVE), DRIVE, on_odometry(DRIVE, lambda t, edge: later(edge, seconds * (t == 1.56))))
    outcome.assert_tracks()
    assert all(one.T_odom_base is not None for one in outcome.estimates) and not outcome.faults


@pytest.mark.parametrize("odometry", [True, False])
def test_a_clock_that_steps_forward_is_followed(odometry):
    stream = ((t, later(one, 3600 * (t >= 1.5))) for t, one in messages(DRIVE) if odometry or isinstance(one, Cloud))
    outcome = run(started(DRIVE), DRIVE, stream)
    outcome.estimates = [later(one, -3600) for one in outcome.estimates]
    assert outcome.between(0).score().wrong == 0
    outcome.between(2.5).assert_tracks(0.05)
    assert outcome.statuses[-1].missed == 0


@pytest.mark.parametrize("pose", [(math.nan, 0, 0, 0, 0, 0, 1), (0, 0, 0, math.nan, 0, 0, 1), (0,) * 7])
def test_an_invalid_transform_is_named_and_ignored(pose):
    outcome = run(
        started(BRIEF), BRIEF, on_odometry(BRIEF, lambda t, edge: edge._replace(pose=pose) if t == 0.4 else edge)
    )
    outcome.assert_tracks()
    assert "odom -> base_link" in outcome.faults["bad_transform"]


def test_a_missing_mount_is_named_until_it_comes():
    localizer = started(DRIVE)
    stream = (pair for pair in messages(DRIVE) if pair[0] < 1.5)
    outcome = run(localizer, DRIVE, stream, mounts=[])
    assert outcome.states == {"waiting"} and "base_link -> lidar" in outcome.faults["missing_transform"]
    outcome = run(localizer, DRIVE, (pair for pair in messages(DRIVE) if pair[0] >= 1.5))
    outcome.assert_tracks(coverage=0.8)
    assert not localizer.status.faults


def test_silence_ends_trust():
    localizer = started(BRIEF)
    run(localizer, BRIEF)
    for now_ns, trusted in ((0, True), (SECOND // 2, True), (2 * SECOND, False)):
        localizer.poll(now_ns)
        assert localizer.status.state.trusted is trusted
    assert "no_clouds" in dict(localizer.status.faults)


_CUBE = np.random.default_rng(0).random((1500, 4), np.float32)
ODD_CLOUDS = {
    "empty": _CUBE[:0],
    "few": _CUBE[:35] * np.float32([5, 5, 5, 0]),
    "identical": np.zeros_like(_CUBE) + np.float32([3, 3, 3, 0]),
    "collinear": _CUBE * np.float32([20, 0, 0, 0]),
    "floor": _CUBE * np.float32([8, 8, 0, 0]) - np.float32([4, 4, 2, 0]),
    "remote": _CUBE * np.float32([1e15, 1e15, 1e15, 0]),
    "timeless": _CUBE * np.float32([9, 9, 9, np.nan]),
    "endless": _CUBE * np.float32([9, 9, 9, 1e30]),
}


@pytest.mark.parametrize("kind", ODD_CLOUDS)
def test_one_odd_cloud_moves_no_pose(kind):
    for prior in (prior_of(HALL), None):
        stream = on_clouds(BRIEF, lambda t, cloud: cloud._replace(points=ODD_CLOUDS[kind]) if t == 0.4 else cloud)
        outcome = run(Localizer(Settings(initial_pose=BRIEF.initial_pose), prior), BRIEF, stream)
        assert len(outcome.estimates) == BRIEF.scans
        outcome.assert_tracks(0.05, 0.5)


@pytest.mark.parametrize("kind", ODD_CLOUDS)
def test_an_odd_cloud_is_found_nowhere(kind):
    drive = replace(DRIVE, seconds=0.1)
    outcome = run(started(drive), drive, on_clouds(drive, lambda _, cloud: cloud._replace(points=ODD_CLOUDS[kind])))
    assert len(outcome.estimates) == 1 and not outcome.trusted


@pytest.mark.parametrize("kind", ["no floor", "no roof", "far strays"])
def test_a_map_as_people_leave_it_serves(kind):
    points, floor = survey(HALL), HALL.T_map_site[2, 3]
    points = {
        "no floor": points[points[:, 2] > floor + 0.15],
        "no roof": points[points[:, 2] < floor + 3],
        "far strays": np.vstack([points, [[-2e4, -2e4, 0], [1e4, 2e4, 5]], points[::20_000] - [0, 0, 30]]),
    }[kind]
    run(Localizer(Settings(), PriorMap.build(points, Settings())), BRIEF).assert_tracks(coverage=0.5)


@pytest.mark.parametrize("scale", [(0, 0, 0), (20, 5, 1), (0, 0, 20)])
def test_a_map_that_is_a_point_or_a_line_gives_no_pose(scale):
    prior, drive = PriorMap.build(_CUBE[:, :1] * np.array(scale, float), Settings()), replace(DRIVE, seconds=0.1)
    assert run(Localizer(Settings(), prior), drive).states <= {"searching", "ambiguous"}


def test_a_map_of_a_few_points_is_refused():
    with pytest.raises(InputError, match="only 10 points"):
        PriorMap.build(survey(HALL)[:10], Settings())
