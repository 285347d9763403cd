"""Following a pose that is known, whatever the sensor, its mounting and the map."""

from dataclasses import replace

import numpy as np
import pytest
from drive_rig import HALL, messages, on_clouds, prior_of, run, started, survey, with_call

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud, Transform
from registration_ros.localization.prior_map import PriorMap
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import depth_camera, lidar, scanner

SHORT = Drive(HALL, 2)
TURN = Drive(HALL, 3, start=14.0, speed=2.0)


def test_a_drive_is_tracked_to_millimetres_and_the_covariance_holds_the_truth():
    drive = Drive(HALL, 25, speed=2.0)
    outcome = run(started(drive), drive)
    outcome.assert_tracks(0.02)
    assert outcome.score().rmse < 0.006
    assert outcome.states == {"tracking"} and not outcome.faults
    pairs = zip(outcome.offsets()[:, :2], outcome.trusted, strict=True)
    squares = np.array([miss @ np.linalg.solve(one.covariance[:2, :2], miss) for miss, one in pairs])
    assert np.mean(squares < 5.991) > 0.9
    assert np.median([one.deviation for one in outcome.trusted]) < 0.02  # and not by being huge
    assert outcome.estimates[60].twist[0] == pytest.approx(2.0, abs=0.1)


def test_the_same_messages_give_the_same_poses():
    drive = Drive(HALL, 2, kidnaps=((1.0, 30),))
    first, second = (run(Localizer(Settings(), prior_of(HALL)), drive).trusted for _ in range(2))
    assert len(first) > 10
    assert [one.T_map_base.tobytes() for one in first] == [one.T_map_base.tobytes() for one in second]


def test_the_correction_is_composed_with_the_odometry_of_the_scan_instant():
    localizer = started(TURN)
    last = run(localizer, TURN).estimates[-1]
    assert last.stamp_ns - TURN.start_ns == pytest.approx(2.95e9, abs=1e6)
    T_map_base = localizer.T_map_odom @ localizer.frames.lookup("odom", "base_link", last.stamp_ns)
    assert np.allclose(T_map_base, TURN.truth_at(last.stamp_ns), atol=0.02)


def test_deskewing_pays_in_a_turn_and_clouds_without_times_still_track():
    deskewed, skewed = (run(started(TURN, deskew=deskew), TURN) for deskew in (True, False))
    assert deskewed.score().rmse < skewed.score().rmse / 2

    def untimed(_, cloud):
        return Cloud(cloud.stamp_ns + 50_000_000, cloud.frame, cloud.points * np.float32([1, 1, 1, 0]))

    run(started(TURN), TURN, on_clouds(TURN, untimed)).assert_tracks(0.2)


def test_clouds_stamped_at_their_end_give_the_same_instants():
    def at_end(_, cloud):
        return Cloud(cloud.stamp_ns + 100_000_000, cloud.frame, cloud.points - np.float32([0, 0, 0, 0.1]))

    run(started(TURN), TURN, on_clouds(TURN, at_end)).assert_tracks()


def test_slipping_wheels_spoil_neither_pose_nor_trust():
    drive = Drive(HALL, 6, start=10.0, speed=2.0, slips=((1.5, 2.5), (3.5, 5.0)))
    run(started(drive), drive).assert_tracks(0.05)


def test_planar_mode_holds_height_roll_and_pitch():
    outcome = run(started(TURN, planar=True), TURN)
    outcome.assert_tracks()
    assert np.ptp(outcome.offsets()[:, 2]) < 1e-6
    assert all(one.T_map_base[2, 2] > 1 - 1e-9 for one in outcome.trusted)


def test_a_depth_camera_tracks_with_no_settings():
    drive = Drive(HALL, 5, sensors=(depth_camera(),), start=8.0)
    run(started(drive), drive).assert_tracks(0.08, 0.95)


@pytest.mark.parametrize("kind", ["scanner in a plan", "scanner in a cloud"])
def test_a_2d_scanner_tracks(kind):
    drive = replace(TURN, sensors=(scanner(),))
    prior = PriorMap.build(HALL.floor_plan(), Settings(), flat=True) if "plan" in kind else None
    outcome = run(started(drive, prior), drive)
    assert len(outcome.trusted) >= 0.9 * drive.scans
    assert np.abs(outcome.offsets()[:, :2]).max() < 0.05


def test_two_sensors_keep_their_own_times_and_either_may_die():
    rear = replace(lidar(), frame="rear", mount=(-0.9, 0.0, 1.2, 0.0, 0.0, 3.0))
    drive = replace(TURN, sensors=(lidar(), rear))
    for dying in ("lidar", "rear"):

        def change(t, cloud, dying=dying):
            if cloud.frame == "rear":  # the same instants, told from another stamp
                cloud = Cloud(cloud.stamp_ns + 30_000_000, "rear", cloud.points - np.float32([0, 0, 0, 0.03]))
            return None if cloud.frame == dying and t > 1.5 else cloud

        outcome = run(started(drive), drive, on_clouds(drive, change))
        outcome.assert_tracks()
        assert drive.scans - 2 <= len(outcome.estimates) <= drive.scans
        viewpoints = outcome.estimates[10].points[:, 6]
        assert 0.3 < np.mean(viewpoints > 1.6) < 0.7


def test_a_mount_that_moves_is_taken_at_the_time_of_the_scan():
    def mount(t):
        return (0.3, 0.05, 1.2 + 0.5 * t, 0.0, 0.02, 0.4 + 0.3 * t)

    def stream():
        for t, message in messages(SHORT):
            if isinstance(message, Cloud):  # each column is seen from where the mast is by then
                steps = [SHORT.sweep(round(t * 10), replace(lidar(), mount=mount(t + dt))) for dt in times]
                points = np.vstack([s.points()[:, k * 64 : k * 64 + 64].reshape(-1, 4) for k, s in enumerate(steps)])
                yield t, message._replace(points=points[np.isfinite(points[:, 0])])
            else:
                yield t, message
                pose = se3.to_xyz_quaternion(se3.from_xyz_rpy(mount(t)))
                yield t, Transform("base_link", "lidar", message.stamp_ns, pose)

    times = (np.arange(8) + 0.5) / 80
    run(started(SHORT), SHORT, stream(), mounts=[]).assert_tracks()


def test_an_inverted_sensor_tracks_if_tf_says_so_and_is_never_trusted_if_not():
    drive = replace(SHORT, seconds=1, sensors=(replace(lidar(), mount=(0.3, 0.05, 2.0, np.pi, 0.02, 0.4)),))
    run(started(drive), drive).assert_tracks()
    outcome = run(started(drive), drive, mounts=SHORT.mounts())
    assert not outcome.trusted
    assert "TF" in outcome.estimates[-1].reason


@pytest.mark.parametrize("height", [0.35, 2.0])
def test_the_base_frame_may_be_above_the_floor(height):
    mounts = [edge._replace(pose=(*edge.pose[:2], edge.pose[2] - height, *edge.pose[3:])) for edge in SHORT.mounts()]
    outcome = run(Localizer(Settings(), prior_of(HALL)), SHORT, mounts=mounts)
    assert len(outcome.trusted) >= 15
    assert np.allclose(outcome.offsets(), [0, 0, height], atol=0.03)


def test_a_sloping_floor_is_found_and_followed():
    site = replace(HALL, T_map_site=HALL.T_map_site @ se3.from_xyz_rpy([0, 0, 0, 0.02, -0.06, 0]))
    drive = Drive(site, 3)
    outcome = run(Localizer(Settings(), prior_of(site)), drive)
    assert len(outcome.trusted) >= 25
    assert np.abs(outcome.offsets()).max() < 0.03


def test_a_map_in_utm_coordinates_keeps_its_millimetres():
    shift = np.array([487_654.321, 5_412_345.678, 312.0])
    T_map_site = se3.from_xyz_rpy([*shift, 0, 0, 0]) @ HALL.T_map_site
    drive, prior = Drive(replace(HALL, T_map_site=T_map_site), 2), PriorMap.build(survey(HALL) + shift, Settings())
    region = (*(np.array(drive.initial_pose[:2]) - 5), *(np.array(drive.initial_pose[:2]) + 5))
    outcome = run(started(drive, prior, search_region=region), drive)
    outcome.assert_tracks(0.02)
    assert outcome.score().rmse < 0.006


def test_exclusion_boxes_drop_the_load_in_their_own_frame():
    load = np.random.default_rng(0).uniform([1, -0.5, -1, 0], [2, 0.5, 0, 0.09], (3000, 4)).astype(np.float32)
    forks = Transform("lidar", "forks", 0, (1.5, 0.0, -0.5, 0.0, 0.0, 0.0, 1.0))

    def near_points(**settings):
        stream = on_clouds(SHORT, lambda _, cloud: cloud._replace(points=np.vstack([load, cloud.points])))
        outcome = run(started(SHORT, voxel_size=0.15, **settings), SHORT, stream, [*SHORT.mounts(), forks])
        outcome.assert_tracks()
        T_lidar_base = se3.invert(se3.from_xyz_rpy(lidar().mount))
        points = se3.transform(T_lidar_base, outcome.estimates[-1].points[:, :3])
        return np.count_nonzero((np.abs(points - [1.5, 0, -0.5]) < 0.4).all(axis=1))

    assert near_points() > 50
    assert near_points(exclusion_boxes=["forks -0.6 -0.6 -0.6 0.6 0.6 0.6"]) == 0


def _dust(points):
    return np.count_nonzero(points[:, 2] > 20)


@pytest.mark.parametrize(
    ("setting", "unwanted"),
    [
        ({"min_range": 3.0}, lambda points: np.count_nonzero(points[:, 7] < 3)),
        ({"max_range": 10.0}, lambda points: np.count_nonzero(points[:, 7] > 10)),
        ({"voxel_size": 1.5}, lambda points: len(points) > 1000),
        ({"max_points": 500}, lambda points: len(points) > 500),
        ({"statistical_outlier_sigmas": 2.0}, _dust),
        ({"radius_outlier_radius": 0.8}, _dust),
        ({"remove_ground": True}, lambda points: np.count_nonzero(points[:, 2] < 0.03) > 5),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_each_filter_drops_what_it_should_and_may_be_set_while_tracking(setting, unwanted):
    def dusty(_, cloud):
        dust = np.float32([[0, 0, 25, 0], [5, 0, 30, 0], [0, 9, 35, 0]])
        return cloud._replace(points=np.vstack([dust, np.random.default_rng(0).permutation(cloud.points)]))

    localizer = started(SHORT)
    stream = with_call(on_clouds(SHORT, dusty), 1.0, lambda: localizer.configure(localizer.settings.updated(setting)))
    outcome = run(localizer, SHORT, stream)
    outcome.assert_tracks(0.05)
    assert unwanted(outcome.estimates[5].points)
    assert not unwanted(outcome.estimates[-1].points)


def test_without_a_map_the_path_keeps_its_shape_and_starts_at_the_initial_pose():
    drive = Drive(HALL, 10, speed=2.0, start=5.0)
    outcome = run(Localizer(Settings(initial_pose=drive.initial_pose), None), drive)
    outcome.assert_tracks(0.05, align=True)
    outcome.assert_tracks(0.2)
