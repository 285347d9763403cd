"""Scans, clocks and requests that stop or repeat at an awkward moment."""

from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest
from drive_rig import HALL, SECOND, messages, on_clouds, prior_of, run, started, survey, with_call

from registration_ros.config.settings import Settings
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud
from registration_ros.localization.placing import place
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import lidar, scanner
from registration_ros.simulation.site import corridor


class Slow:
    """An executor whose jobs end when it is told."""

    def __init__(self):
        self.jobs = []

    def submit(self, job):
        self.jobs.append((Future(), job))
        self.jobs[-1][0].set_running_or_notify_cancel()
        return self.jobs[-1][0]

    def finish(self):
        while self.jobs:
            future, job = self.jobs.pop()
            future.set_result(job())


@pytest.mark.parametrize("carried", [3.0, 8.0, None])
def test_a_search_from_before_a_gap_is_void(carried):
    """Either the vehicle is carried off in the gap, or it drives on with no odometry."""
    drive = Drive(HALL, 4.5, speed=0.3, kidnaps=((1.5, carried),)) if carried else Drive(HALL, 4.5)
    executor = Slow()

    def stream():
        for t, message in on_clouds(drive, lambda t, cloud: None if 0.15 < t < 3 else cloud):
            if carried or isinstance(message, Cloud):
                yield t, message
            if t > 1:
                yield t, executor.finish

    outcome = run(Localizer(Settings(initial_pose=drive.initial_pose), prior_of(HALL), executor), drive, stream())
    outcome.assert_tracks(worst=0.2, coverage=0.3)


def test_a_driver_that_repeats_its_stamp_ends_trust():
    drive, kept = Drive(HALL, 3, speed=0.3), []

    def stuck(t, cloud):
        if t < 1:
            kept[:] = [cloud._replace(points=cloud.points * np.float32([1, 1, 1, 0]))]
        return kept[0]

    outcome = run(started(drive), drive, on_clouds(drive, stuck))
    assert outcome.trusted and outcome.statuses[-1].state.value == "waiting"


def test_a_second_sensor_takes_over_from_one_whose_clock_was_ahead():
    drive = Drive(HALL, 5, (lidar(), replace(lidar(), frame="rear")))

    def dying(t, cloud):
        if cloud.frame == "rear":
            return cloud
        return cloud._replace(stamp_ns=cloud.stamp_ns + 37 * SECOND) if t < 2 else None

    stream = (one for one in on_clouds(drive, dying) if isinstance(one[1], Cloud))
    run(started(drive), drive, stream).between(4, 6).assert_tracks(worst=0.1)


@pytest.mark.parametrize("tilt", [(0.0, -0.002), (0.0, -0.015), (3.1415, 0.0)])
def test_a_scanner_that_is_not_quite_level_is_found_in_a_cloud(tilt):
    drive = Drive(HALL, 3, (replace(scanner(), mount=(0.5, 0, 0.3, *tilt, 0)),))
    hint = (*drive.initial_pose[:2], 0.0, *drive.initial_pose[3:])
    run(started(drive, initial_pose=hint), drive).between(2).assert_tracks(worst=0.3)


def test_a_local_map_that_is_begun_anew_twice_keeps_the_pose():
    drive = Drive(HALL, 3)
    localizer = Localizer(Settings(initial_pose=drive.initial_pose), None)
    stream = with_call(with_call(messages(drive), 2, localizer.search_again), 2, localizer.search_again)
    run(localizer, drive, stream).assert_tracks(worst=0.1)


def test_a_hint_that_was_discarded_can_be_given_again():
    drive = Drive(HALL, 1)
    localizer, wrong = Localizer(Settings(), prior_of(HALL)), drive.truth_at(drive.start_ns).copy()
    wrong[:2, 3] += 8
    localizer.set_initial_pose(wrong)
    localizer.search_again()
    localizer.set_initial_pose(wrong)
    assert "hint_overruled" in run(localizer, drive).faults


def test_a_local_map_begins_with_returns_that_are_all_far():
    drive, angles = Drive(HALL, 0.7), np.linspace(0, 6.2, 400)
    ring = np.column_stack([60 * np.cos(angles), 60 * np.sin(angles), np.zeros((400, 2))]).astype(np.float32)
    stream = on_clouds(drive, lambda t, cloud: cloud._replace(points=ring * np.float32(1 + t / 100)))
    assert len(run(Localizer(Settings(), None), drive, stream).estimates) >= 6


def test_a_piece_of_a_corridor_with_no_viewpoint_is_refused():
    points = survey(corridor())
    assert place(points[np.linalg.norm(points - np.median(points, axis=0), axis=1) < 6], prior_of(corridor())).reason
