"""The simulator is the other tests' truth, so it is held to plain geometry."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

from registration_ros.geometry import se3
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.scoring import score
from registration_ros.simulation.sensors import depth_camera, lidar, scanner
from registration_ros.simulation.site import corridor, lifted, warehouse


@pytest.fixture(scope="module")
def unchanged():
    site = warehouse(moved=0.0)
    return site, cKDTree(site.survey())


@pytest.mark.parametrize("sensor", [lidar(16, 128), depth_camera(20, 30), scanner(128)], ids=lambda s: s.frame)
def test_points_placed_by_the_truth_at_their_own_times_lie_on_the_survey(unchanged, sensor):
    site, survey = unchanged
    drive = Drive(site, sensors=(sensor,), speed=4.0, start=10.0)
    cloud, T_base_sensor = drive.sweep(20).cloud(), se3.from_xyz_rpy(sensor.mount)
    placed = [
        se3.transform(drive.truth_at(cloud.stamp_ns + int(point[3] * 1e9)) @ T_base_sensor, point[:3])
        for point in cloud.points
    ]
    assert np.quantile(survey.query(placed)[0], 0.9) < 0.1


@pytest.mark.parametrize("site", [warehouse(), warehouse(1, rows=4), warehouse(2, rows=1, bays=3), corridor()])
def test_the_route_hits_nothing(site):
    xy, _ = site.along_route(np.arange(0, site.route_length, 0.2))
    around = lifted(np.exp(1j * np.linspace(0, 6.3, 60)) * np.ones((len(xy), 1)), 0.0)
    assert site.today.ranges(lifted(xy[:, None], 0.4), around).min() > 0.7


def test_wheels_drift_a_little_and_miss_a_kidnapping():
    site = warehouse()
    plain, carried = Drive(site, 20.0), Drive(site, 4.0, kidnaps=((2.0, 40.0),))
    for drive, least, most in ((plain, 0.05, 1.5), (carried, 4.0, 30.0)):
        last = list(drive.odometry())[-1]
        reckoned = drive.truth_at(drive.start_ns) @ se3.from_xyz_quaternion(last.pose)
        assert least < se3.separation(reckoned, drive.truth_at(last.stamp_ns))[0] < most


def test_score_of_known_errors():
    drive = Drive(warehouse(), 4.0)
    truth = drive.truth()
    poses = truth[::20][:30].copy()
    assert poses[7, 1:] == pytest.approx(se3.to_xyz_quaternion(drive.truth_at(drive.start_ns + 700_000_000)))
    poses[:, 1] += 0.3
    assert score(poses, truth, 40, align=True).worst < 1e-5
    poses[3, 2] += 0.6
    result = score(poses, truth, 40)
    assert (result.coverage, result.wrong, result.worst) == (0.75, 1, pytest.approx(np.hypot(0.3, 0.6)))
