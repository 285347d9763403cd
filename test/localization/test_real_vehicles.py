"""Wheels, sensors and maps as vehicles really have them: each kind of flaw, on a short drive with known truth."""

import functools
import math
from dataclasses import replace

import numpy as np
import pytest
from drive_rig import HALL, SECOND, messages, on_clouds, on_odometry, prior_of, run, started, survey

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.io.maps import prior_of_grid
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud
from registration_ros.localization.prior_map import PriorMap
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import lidar, scanner
from registration_ros.simulation.site import Scene, Site, warehouse

FLAT_HALL = replace(HALL, T_map_site=np.eye(4))
FLAT = Drive(FLAT_HALL, 6, (scanner(),), start=12.0)
SOLID = Drive(HALL, 6, start=12.0)


@functools.cache
def plan(thickness=0, painted=False):
    """The hall as a grid, with its walls grown by so many cells."""
    from scipy.ndimage import binary_dilation

    occupied = np.zeros((500, 700), bool)
    x, y = np.floor(FLAT_HALL.floor_plan()[:, :2] / 0.05).astype(int).T + 40
    occupied[y, x] = True
    occupied = binary_dilation(occupied, iterations=thickness) if thickness else occupied
    if painted:  # beside the way
        row = round(FLAT.initial_pose[1] / 0.05) + 40 + 16
        occupied[row, 60:-140] = True
    return prior_of_grid(occupied, ~occupied, 0.05, (-2.0, -2.0, 0.0), Settings())


def assert_within_bounds(outcome):
    errors = np.linalg.norm(outcome.offsets()[:, :2], axis=1)
    assert np.mean(errors < [one.deviation + 0.025 for one in outcome.trusted]) >= 0.9


def rolled_wrongly(drive, change):
    """The odometry, with each step's length as `change(seconds, metres)` has it."""
    last = [None, np.eye(4)]

    def spoil(t, edge):
        T = se3.from_xyz_quaternion(edge.pose)
        step = np.eye(4) if last[0] is None else se3.invert(last[0]) @ T
        step[0, 3] = change(t, step[0, 3])
        last[:] = T, last[1] @ step
        return edge._replace(pose=se3.to_xyz_quaternion(last[1]))

    return on_odometry(drive, spoil)


WHEELS = {
    "drift": lambda t, metres: metres * (1 - 0.1 * np.clip(t - 1, 0, 4)),
    "freeze and leap": lambda t, metres: 0 if 2 < t < 4 else metres + 3 * (t == 4),
    "say forward while reversing": lambda t, metres: -metres if 3 < t < 5 else metres,
}


@pytest.mark.parametrize("every", [1, 2])
@pytest.mark.parametrize("flaw", WHEELS)
def test_the_scene_overrules_the_wheels(flaw, every):
    stream = rolled_wrongly(FLAT, WHEELS[flaw])
    stream = ((t, one) for t, one in stream if not isinstance(one, Cloud) or round(10 * t) % every == 0)
    outcome = run(started(FLAT, plan()), FLAT, stream)
    outcome.assert_tracks(0.15, 0.95)
    assert all(status.state.trusted for status in outcome.statuses[1:])
    assert "turned_sensor" not in outcome.faults


@pytest.mark.parametrize(("thickness", "painted"), [(0, True), (2, False)])
def test_a_grid_with_a_painted_line_or_thick_walls_serves(thickness, painted):
    outcome = run(started(FLAT, plan(thickness, painted)), FLAT)
    outcome.assert_tracks(0.2, 0.95)
    outcome.between(5).assert_tracks(0.05)  # the depth of the true surface has been learned


def test_a_tilted_scanner_that_sees_the_floor_tracks():
    drive = replace(FLAT, seconds=3, sensors=(replace(scanner(), mount=(0.5, 0, 0.3, 0, math.radians(4), 0)),))
    run(started(drive, plan()), drive).assert_tracks(0.08, 0.95)


def test_a_low_scanner_that_publishes_a_cloud_tracks():
    drive = replace(FLAT, seconds=2, sensors=(replace(scanner(), mount=(0.5, 0, 0.12, 0, 0, 0), flat=False),))
    run(started(drive, plan()), drive).assert_tracks(0.08, 0.95)


def test_two_scanners_may_share_a_topic():
    drive = replace(
        FLAT, seconds=2, sensors=(scanner(), replace(scanner(), frame="rear", mount=(-0.5, 0, 0.3, 0, 0, 3)))
    )
    localizer = started(drive, plan())
    stream = (
        (t, functools.partial(localizer.add_cloud, one, "scan") if isinstance(one, Cloud) else one)
        for t, one in messages(drive)
    )
    outcome = run(localizer, drive, stream)
    outcome.assert_tracks(0.08, 0.95)
    assert localizer.status.dropped == 0 and outcome.estimates[-1].points[:, 4].min() < 0


@pytest.mark.parametrize("late", [0.04, 0.1])
def test_a_time_offset_is_found_and_used(late):
    drive = replace(SOLID, speed=2.5)
    stream = on_clouds(drive, lambda _, cloud: cloud._replace(stamp_ns=cloud.stamp_ns + round(late * SECOND)))
    outcome = run(started(drive), drive, stream)
    outcome.between(3, 5.9).assert_tracks(0.04)
    assert float(outcome.faults["time_offset"].split()[3]) == pytest.approx(late, abs=0.015)


def test_rays_that_are_listed_last_first_are_found_out():
    def reversed_(_, cloud):
        return cloud._replace(points=cloud.points * np.float32([1, 1, 1, -1]) + np.float32([0, 0, 0, 0.075]))

    drive = replace(FLAT, speed=2.5, start=10.0)
    outcome, clean = run(started(drive, plan()), drive, on_clouds(drive, reversed_)), run(started(drive, plan()), drive)
    outcome.assert_tracks(0.15, 0.95)
    assert np.abs(outcome.between(3).offsets() - clean.between(3).offsets()).max() < 0.01


@pytest.mark.parametrize("odometry", [True, False])
def test_a_driver_that_repeats_its_cloud_gives_no_pose(odometry):
    held = SOLID.sweep(19).cloud().points
    stream = on_clouds(SOLID, lambda t, cloud: cloud._replace(points=held) if 2 <= t < 3 else cloud)
    outcome = run(started(SOLID), SOLID, (pair for pair in stream if odometry or isinstance(pair[1], Cloud)))
    assert not outcome.between(2, 3).trusted and "frozen_sensor" in outcome.between(2, 3).faults
    assert outcome.score().wrong == 0
    outcome.between(3.5).assert_tracks(0.05)


def test_a_vehicle_that_stands_still_before_a_noiseless_sensor_is_tracked():
    drive = replace(SOLID, seconds=1, speed=0.0, sensors=(replace(lidar(), noise=0.0),))
    outcome = run(started(drive), drive)
    outcome.assert_tracks()
    assert not outcome.faults


@pytest.mark.parametrize(("degrees", "since", "within"), [(180, 0, 3), (90, 0, 3), (10, 2, 3), (1, 0, 13)])
def test_a_turned_sensor_is_named_with_its_angle_and_corrected(degrees, since, within):
    drive = Drive(HALL, since + within + 1, start=24.0)
    R = se3.from_xyz_rpy([0, 0, 0, 0, 0, math.radians(degrees)]).astype(np.float32)
    stream = on_clouds(drive, lambda t, cloud: cloud._replace(points=cloud.points @ R) if t >= since else cloud)
    outcome = run(Localizer(Settings(), prior_of(HALL)), drive, stream).between(since + within)
    outcome.assert_tracks(0.1)
    assert abs(float(outcome.faults["turned_sensor"].split()[5][:-1])) == pytest.approx(degrees, rel=0.1, abs=0.3)


def test_a_scanner_that_faces_backwards_is_not_taken_for_one_whose_rays_run_backwards():
    ring = lidar(rings=3, columns=720)
    all_round = replace(scanner(), mount=(0, 0, 0.3, 0, 0, 0), directions=ring.directions[1:2], times=ring.times)
    drive = replace(FLAT, sensors=(all_round,), speed=1.0)
    turn = np.array([-1, -1, 1, 1], np.float32)
    stream = on_clouds(drive, lambda t, cloud: cloud._replace(points=cloud.points * turn))
    localizer = Localizer(Settings(), plan())
    run(localizer, drive, stream).between(3).assert_tracks(0.1)
    assert not localizer._calibration.rays_reversed


def test_the_bound_covers_the_error_in_a_bent_map():
    def bend(points):
        return 0.15 * np.sin(points[:, [1, 0, 0]] / 15 + (1, 2, 3))

    points, drive = survey(FLAT_HALL), Drive(FLAT_HALL, 8, start=12.0, speed=2.5)
    outcome = run(started(drive, PriorMap.build(points + bend(points), Settings())), drive)
    misses = outcome.offsets() - bend(np.array([one.T_map_base[:3, 3] for one in outcome.trusted]))
    shares = np.hypot(*misses[:, :2].T) / [one.deviation for one in outcome.trusted]
    assert np.percentile(shares, 90) < 0.8


def test_it_drives_on_where_the_map_ends_with_a_bound_that_grows():
    drive = Drive(HALL, 9, (lidar(reach=7),), start=2.0, speed=2.0)
    points, here = survey(HALL), drive.truth_at(drive.start_ns)[:3, 3]
    prior = PriorMap.build(points[np.linalg.norm(points - here, axis=1) < 6], Settings())
    outcome = run(started(drive, prior), drive)
    outcome.assert_tracks(0.25, 0.95)
    assert_within_bounds(outcome)
    last = outcome.estimates[-1]
    assert "the last scans" in last.reason and last.deviation > 3 * outcome.estimates[10].deviation


def test_stray_points_far_from_a_map_change_nothing():
    strays = np.random.default_rng(0).uniform(-2000, 2000, (200, 3))
    prior = PriorMap.build(np.vstack([survey(HALL), strays]), Settings())
    assert prior.field.cell == prior_of(HALL).field.cell
    drive = Drive(HALL, 2, start=5.0, kidnaps=((1.0, 47.0),))
    run(started(drive, prior), drive).assert_tracks(coverage=0.85)


def test_a_corner_that_a_smaller_hall_shares_is_not_trusted_in_a_partial_map():
    points, here = survey(FLAT_HALL), FLAT_HALL.waypoints[0]
    prior = PriorMap.build(points[np.linalg.norm(points[:, :2] - here, axis=1) < 15], Settings())
    drive = Drive(replace(warehouse(seed=3, rows=2, bays=4), T_map_site=np.eye(4)), 1.5)
    assert not run(Localizer(Settings(), prior), drive).trusted


def test_like_storeys_are_rivals_unless_the_hint_has_a_height():
    ground = survey(FLAT_HALL)
    storey = np.ptp(ground[:, 2]) + 0.3
    prior = PriorMap.build(np.vstack([ground, ground + np.array([0, 0, storey])]), Settings())
    drive = Drive(replace(HALL, T_map_site=se3.from_xyz_rpy([0, 0, storey, 0, 0, 0])), 0.5, start=12.0)
    x, y, _, *angles = drive.initial_pose
    for hint in ((), (x, y, 0, *angles)):
        assert run(started(drive, prior, initial_pose=hint), drive).states == {"ambiguous"}
    run(started(drive, prior), drive).assert_tracks()


def test_a_start_at_25_metres_a_second_with_no_odometry_and_no_map():
    random = np.random.default_rng(0)
    houses = [
        (x, y, 0, x + random.uniform(3, 9), y + 4, 6)
        for x in range(0, 400, 12)
        for y in random.uniform((-16, 8), (-12, 12))
    ]
    scene = Scene([(-50, -50, -1, 450, 50, 0), *houses])
    site = Site(scene, scene, np.array([(0, 0), (400, 0), (400, 3), (0, 3)]), np.eye(4), 0)
    drive = Drive(site, 4, (lidar(32, 512),), speed=25.0, start=20.0)
    stream = ((t, one) for t, one in messages(drive) if isinstance(one, Cloud) and t >= 2)
    run(Localizer(Settings(), None), drive, stream).assert_tracks(0.3, align=True)


def vineyard(rows, length):
    """Like rows of leaves, which the wind has moved since the survey."""
    random, count = np.random.default_rng(0), rows * length * 120
    x, row = random.uniform(4, 4 + length, count), random.integers(rows, size=count)
    leaves = np.column_stack([x, 2.5 * row + random.normal(0, 0.15, count), random.uniform(0.7, 2.1, count)])
    leaves = leaves[leaves[:, 2] < random.uniform(0.9, 2.1, (rows, length + 9))[row, x.astype(int)]]
    x, y = np.mgrid[4 : 4 + length : 1.2, 0 : 2.5 * rows : 2.5].reshape(2, -1) + random.normal(0, 0.05, 1)
    trunks = np.column_stack([x - 0.03, y - 0.03, 0 * x, x + 0.03, y + 0.03, 0 * x + 0.9])

    def scene(blown):
        at = leaves + random.normal(0, blown, leaves.shape)
        return Scene([(-10, -10, -1, length + 20, 2.5 * rows + 10, 0), *trunks, *np.hstack([at - 0.06, at + 0.06])])

    lanes = [(end, 2.5 * k + 1.25) for k in range(rows - 1) for end in (1, length + 7)[:: (-1) ** k]]
    return Site(scene(0.0), scene(0.06), np.array([*lanes, (-2, lanes[-1][1]), (-2, 1.25)]), np.eye(4), 0)


def sparse_and_jittery(drive):
    random = np.random.default_rng(0)
    for k in range(0, drive.scans, 5):
        cloud = drive.sweep(k).cloud()
        points = random.permutation(cloud.points)[:2500]
        yield k / 10, cloud._replace(stamp_ns=cloud.stamp_ns + round(random.normal(0, 0.04) * SECOND), points=points)


def test_vegetation_in_like_rows_at_2_hz_with_jittery_stamps_and_no_odometry():
    site = vineyard(5, 20)
    drive = Drive(site, 30, (replace(lidar(), mount=(0, 0, 1.0, 0, 0, 0)),), start=2.0)
    outcome = run(started(drive, PriorMap.build(site.survey(), Settings())), drive, sparse_and_jittery(drive))
    assert len(outcome.trusted) >= 58 and np.abs(outcome.offsets()).max() < 0.4
