"""A pose that is wrong is never trusted, and one that is lost is found again."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from drive_rig import HALL, messages, on_clouds, prior_of, run, started, survey, with_call

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.prior_map import PriorMap
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.sensors import lidar
from registration_ros.simulation.site import Scene, Site, corridor, warehouse

CORRIDOR, NEAR_SIGHTED = corridor(), (lidar(reach=12),)
AISLE = Drive(HALL, 2, start=30.0)


def _twin_aisles():
    """Two closed aisles, alike to the last box, 8 m apart."""
    boxes = []
    for y in (0, 8):
        boxes += [(0, y, 0, 16, y + 6, 4), (3, y, 0, 5, y + 1, 2), (9, y + 4.5, 0, 10, y + 6, 3)]
        boxes += [(13, y, 0, 16, y + 1.5, 1.5), (0, y + 4, 0, 1.5, y + 6, 2.5)]
    scene = Scene(boxes)
    site = Site(scene, scene, np.array([(4, 2.5), (12, 2.5), (12, 3.5), (4, 3.5)]), np.eye(4), 0)
    one = site.survey()
    return Drive(site, 2, start=1.5), PriorMap.build(np.vstack([one, one + np.array([0, 8, 0])]), Settings())


def test_a_corridor_is_crossed_on_wheels_whose_scale_was_learned():
    drive = Drive(CORRIDOR, 39, NEAR_SIGHTED, speed=2.0, wheel_scale=1.03)
    outcome = run(started(drive), drive)
    outcome.assert_tracks(0.2, 0.98)  # 3 % of the bare stretch would be over a metre
    bare = outcome.between(14, 25)
    assert bare.states == {"degraded"}
    assert all("fix x;" in one.reason for one in bare.estimates)
    assert bare.estimates[-1].deviation > 1.5 * bare.estimates[0].deviation
    assert (np.linalg.norm(bare.offsets(), axis=1) < [one.deviation for one in bare.estimates]).all()
    assert outcome.estimates[-1].state == "tracking"


def test_trust_ends_past_max_deviation():
    drive = Drive(CORRIDOR, 16, NEAR_SIGHTED, speed=2.0)
    outcome = run(started(drive, max_deviation=0.04), drive)
    assert "degraded" in outcome.states
    assert max(one.deviation for one in outcome.trusted) <= 0.04
    assert not outcome.between(15).trusted
    assert any("too long without a fix" in one.reason for one in outcome.estimates)


@pytest.mark.parametrize("slip", [(14.0, 14.2), (14.0, 16.0)])
def test_slip_where_the_scene_cannot_tell_gives_no_wrong_pose(slip):
    drive = Drive(CORRIDOR, 17, NEAR_SIGHTED, speed=2.0, slips=(slip,))
    outcome = run(started(drive), drive)
    outcome.between(0, 14).assert_tracks(0.2)
    assert outcome.score().wrong == 0


@pytest.mark.parametrize("metres", [23.0, 47.0, 70.0])
def test_a_kidnapping_costs_trust_on_the_first_scan_and_the_place_is_found_again(metres):
    drive = Drive(HALL, 2.5, start=5.0, kidnaps=((1.0, metres),))
    outcome = run(started(drive), drive)
    assert outcome.between(1.0).estimates[0].state == "lost"
    assert outcome.score().wrong == 0
    outcome.between(2.0).assert_tracks()


@pytest.mark.parametrize("metres", [0.3, 1.0, 2.4, 4.8])
def test_a_short_kidnapping_gives_no_pose_in_the_next_bay(metres):
    drive = Drive(HALL, 2.5, start=5.0, kidnaps=((1.0, metres),))
    run(started(drive), drive).assert_tracks(coverage=0.9)


@pytest.mark.parametrize("start", [7.0, 31.0, 55.0])
def test_aisles_with_all_their_stock_changed_are_told_apart(start):
    drive = Drive(warehouse(moved=1.0), 3, start=start)
    outcome = run(Localizer(Settings(), prior_of(HALL)), drive)
    assert outcome.score().wrong == 0
    outcome.between(2.5).assert_tracks(0.06)


def test_identical_aisles_are_ambiguous_until_a_hint_or_a_region_decides():
    drive, prior = _twin_aisles()
    outcome = run(Localizer(Settings(), prior), drive)
    assert outcome.states == {"ambiguous"}
    truth = drive.truth_at(outcome.estimates[-1].stamp_ns)[:3, 3]
    offsets = sorted((place.T_map_base[:3, 3] - truth for place in outcome.statuses[-1].hypotheses), key=sum)
    assert np.allclose(offsets, [[0, 0, 0], [0, 8, 0]], atol=0.05)
    run(started(drive, prior), drive).assert_tracks()
    run(Localizer(Settings(search_region=(0, 0, 16, 6)), prior), drive).assert_tracks(coverage=0.8)


def test_nothing_outside_the_search_region_is_found():
    x, y, *_ = AISLE.initial_pose
    settings = Settings(search_region=(x + 4, y - 30, x + 30, y + 30))
    assert not run(Localizer(settings, prior_of(HALL)), replace(AISLE, seconds=1)).trusted


@pytest.mark.parametrize("hinted", [False, True])
@pytest.mark.parametrize("other", ["corridor", "larger warehouse"])
def test_another_building_is_never_trusted(other, hinted):
    site = CORRIDOR if other == "corridor" else warehouse(seed=5, rows=4, bays=9)
    drive = Drive(replace(site, T_map_site=HALL.T_map_site), 0.7, start=3.0)
    outcome = run(started(drive, prior_of(HALL), initial_pose=drive.initial_pose * hinted), drive)
    assert len(outcome.estimates) == drive.scans and not outcome.trusted


def test_a_rough_click_in_rviz_is_corrected():
    x, y, z, _, _, yaw = AISLE.initial_pose
    assert abs(z) > 0.3
    run(started(AISLE, initial_pose=(x + 1.2, y - 0.9, 0, 0, 0, yaw + np.radians(30))), AISLE).assert_tracks()


@pytest.mark.parametrize("where", ["next aisle", "next bay", "facing back", "origin"])
def test_a_wrong_hint_is_not_believed(where):
    step = {"next aisle": [0, 4.6, 0, 0, 0, 0], "next bay": [4.8, 0, 0, 0, 0, 0], "facing back": [0] * 5 + [np.pi]}
    hint = AISLE.truth_at(AISLE.start_ns) @ se3.from_xyz_rpy(step[where]) if where in step else np.eye(4)
    localizer = started(AISLE)
    outcome = run(localizer, AISLE, with_call(messages(AISLE), 0.5, lambda: localizer.set_initial_pose(hint)))
    assert outcome.score().wrong == 0
    outcome.between(1.5).assert_tracks()
    assert ("hint_overruled" in outcome.faults) is (where != "origin")


@pytest.mark.parametrize("pose", [np.zeros((4, 4)), np.full((4, 4), np.nan), np.eye(3), 2 * np.eye(4)])
def test_a_malformed_hint_is_refused_and_changes_nothing(pose):
    def refuse():
        with pytest.raises(InputError, match="rigid"):
            localizer.set_initial_pose(pose)

    localizer, drive = started(AISLE), replace(AISLE, seconds=0.6)
    run(localizer, drive, with_call(messages(drive), 0.3, refuse)).assert_tracks()
    assert localizer.searches == 1


def test_a_half_covered_sensor_tracks_on():
    drive = Drive(HALL, 12, start=5.0, covers=((1, 11, 0.5),))
    run(started(drive), drive).assert_tracks(0.05, 0.95)


def test_a_wholly_covered_sensor_says_so_and_tracking_resumes():
    drive = Drive(HALL, 12.5, start=5.0, covers=((1, 11, 1.0),))
    outcome = run(started(drive), drive)
    assert not outcome.between(1.5, 11).trusted
    assert "blind" in outcome.between(1.5, 11).faults
    assert outcome.score().wrong == 0
    outcome.between(12).assert_tracks()
    assert "blind" not in outcome.between(12).faults


@pytest.mark.parametrize("carried", [0.0, 23.0])
@pytest.mark.parametrize("gap", [0.4, 3.0])
def test_a_gap_that_ends_in_a_fragment_is_bridged(gap, carried):
    def change(t, cloud):
        return cloud if not 1 <= t < 1.05 + gap else cloud._replace(points=cloud.points[:9]) if t > 0.95 + gap else None

    drive = Drive(HALL, gap + 2.5, start=12.0, kidnaps=((1.2, carried),))
    outcome = run(started(drive), drive, on_clouds(drive, change))
    assert outcome.score().wrong == 0
    outcome.between(gap + (2.0 if carried else 1.1)).assert_tracks()
    assert outcome.statuses[-1].missed == round(gap * 10) and "lost_messages" in outcome.faults


def test_a_search_on_a_thread_catches_up_with_the_vehicle():
    with ThreadPoolExecutor(1) as executor:
        localizer, gate = Localizer(Settings(), prior_of(HALL), executor), threading.Event()
        executor.submit(gate.wait, 60)  # so that the search ends a second of driving after it was sent

        def finish():
            gate.set()
            executor.submit(int).result()

        outcome = run(localizer, AISLE, with_call(messages(AISLE), 1.0, finish))
    assert outcome.between(0, 0.9).states == {"searching"}
    outcome.between(1.0).assert_tracks()


def test_a_new_map_in_another_frame_is_taken_up():
    T_new_old = se3.from_xyz_rpy([4.6, 0, 1, 0, 0, 0.3])
    moved, localizer = PriorMap.build(se3.transform(T_new_old, survey(HALL)), Settings()), started(AISLE)
    outcome = run(localizer, AISLE, with_call(messages(AISLE), 1.01, lambda: localizer.set_map(moved)))
    outcome.between(0, 1).assert_tracks()
    outcome.drive = replace(AISLE, site=replace(HALL, T_map_site=T_new_old @ HALL.T_map_site))
    outcome.between(1).assert_tracks(coverage=0.7)


@pytest.mark.parametrize("metres", [2.4, 23.0, 47.0])
def test_without_a_map_a_kidnapping_is_not_taken_for_a_place_already_seen(metres):
    drive = Drive(HALL, 6, start=3.0, kidnaps=((4.0, metres),))
    outcome = run(Localizer(Settings(initial_pose=drive.initial_pose), None), drive)
    outcome.between(0, 4).assert_tracks(0.1)
    assert outcome.score().wrong == 0


def test_a_hint_that_says_nothing_new_restarts_nothing():
    localizer = started(AISLE)

    def stream():
        for t, message in messages(AISLE):
            yield t, lambda: localizer.set_initial_pose(np.eye(4))  # as Nav2's commander does at every tick
            if t > 1:
                yield t, lambda t=t: localizer.set_initial_pose(AISLE.truth_at(AISLE.start_ns + round(t * 1e9)))
            yield t, message

    run(localizer, AISLE, stream()).assert_tracks()
    assert localizer.searches == 1


def test_the_origin_does_not_erase_the_hint_that_tells_twins_apart():
    drive, prior = _twin_aisles()
    localizer = started(drive, prior)
    localizer.set_initial_pose(np.eye(4))
    run(localizer, drive).assert_tracks()


def test_a_hint_that_is_sent_over_and_over_is_taken_once():
    localizer, hint = Localizer(Settings(), prior_of(HALL)), AISLE.truth_at(AISLE.start_ns)
    stream = (pair for t, one in messages(AISLE) for pair in ((t, lambda: localizer.set_initial_pose(hint)), (t, one)))
    run(localizer, AISLE, stream).assert_tracks()
    assert localizer.searches == 1


def test_a_saved_pose_does_not_decide_between_identical_aisles():
    drive, prior = _twin_aisles()
    localizer = Localizer(Settings(), prior)
    localizer.set_initial_pose(drive.truth_at(drive.start_ns), saved=True)
    assert run(localizer, replace(drive, seconds=0.3)).states == {"ambiguous"}
