"""With no prior map, what moves in the view must not carry the pose along."""

from dataclasses import replace

import numpy as np
import pytest
from drive_rig import HALL, on_clouds, run

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import depth_camera, lidar, scanner
from registration_ros.simulation.site import corridor

CAMERA = depth_camera()
DRIVE = Drive(HALL, 7, (CAMERA,), start=3.0)


def behind_a_truck(cloud, gap, aside):
    """The cloud, with the 1.8 m wide back of a truck `gap` metres ahead of the camera and `aside` to its left."""
    rays = cloud.points[:, :3] @ se3.from_xyz_rpy(CAMERA.mount)[:3, :3].T
    share = gap / rays[:, 0]
    hidden = (share < 1) & (np.abs(share * rays[:, 1] - aside) < 0.9)
    points = cloud.points.copy()
    points[hidden, :3] *= share[hidden, None]
    return cloud._replace(points=points)


def unmapped(drive):
    return Localizer(Settings(initial_pose=drive.initial_pose), None)


@pytest.mark.parametrize("truck_speed", [-0.7, 0.7, 1.1])
def test_a_truck_that_fills_the_view_does_not_carry_the_pose(truck_speed):
    closing = DRIVE.speed - truck_speed
    turns_off = 2 + min(2.5 / closing, 4)

    def change(t, cloud):  # it cuts in, is caught up with, and turns off
        return behind_a_truck(cloud, 0.9 + closing * max(turns_off - t, 0), 1.5 * max(2.5 - t, t - turns_off, 0))

    run(unmapped(DRIVE), DRIVE, on_clouds(DRIVE, change)).assert_tracks(0.3)


def test_slip_is_still_borne():
    drive = replace(DRIVE, slips=((3.0, 4.0),))
    run(unmapped(drive), drive).assert_tracks(0.3)


@pytest.mark.parametrize("metres", [1.0, 2.4, 23.0])
def test_a_kidnapping_is_not_taken_for_a_truck(metres):
    drive = replace(DRIVE, seconds=5, kidnaps=((4.0, metres),))
    outcome = run(unmapped(drive), drive)
    assert not outcome.between(4.0).estimates[0].state.trusted
    assert outcome.score().wrong == 0


@pytest.mark.parametrize("sensor", [scanner(reach=12), replace(lidar(reach=12), mount=(0, 0, 0.8, 0, 0, 0))])
@pytest.mark.parametrize("speed", [0.4, 1.0])
def test_one_who_walks_ahead_down_a_bare_corridor_does_not_hold_the_pose_back(sensor, speed):
    drive = Drive(corridor(), 4.5 / speed, (sensor,), speed=speed, start=30.0)

    def change(t, cloud):
        x, y, z = cloud.points[:, :3].T
        with np.errstate(all="ignore"):
            share = (2.5 + 0.3 * np.sin(t / 2)) / x
        hidden = (share > 0) & (share < 1) & (np.abs(share * y - 0.3) < 0.22) & (share * z < 1)
        points = cloud.points.copy()
        points[hidden, :3] *= share[hidden, None]
        return cloud._replace(points=points)

    run(unmapped(drive), drive, on_clouds(drive, change)).assert_tracks(0.3, 0.9)


@pytest.mark.parametrize("speed", [0.4, 1.0])
def test_the_rings_of_a_lidar_do_not_hold_the_pose_back_in_a_bare_corridor(speed):
    drive = Drive(corridor(), 4.5 / speed, (lidar(reach=12),), speed=speed, start=42.0)
    run(unmapped(drive), drive).assert_tracks(0.3)
