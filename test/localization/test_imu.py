"""An IMU helps while it is right, and is a fault and nothing more when it is not."""

import heapq
import math

import numpy as np
import pytest
from drive_rig import HALL, SECOND, messages, run, started
from rosbags.typesys import Stores, get_typestore

from registration_ros.geometry import se3
from registration_ros.io.decode import imu_from_bytes
from registration_ros.localization.messages import Cloud, Imu, Transform
from registration_ros.simulation.drive import Drive

DRIVE = Drive(HALL, 5, start=10.0, speed=3.0)  # round a corner
T_BASE_IMU = se3.from_xyz_rpy([0.1, 0, 0.4, math.pi / 2, 0, 1.0])
BIAS = np.array([0.01, -0.02, 0.015])


def readings(change):
    for step in range(1, 999):
        stamp_ns = DRIVE.start_ns + step * 5_000_000
        turn = se3.between(*(DRIVE.truth_at(stamp_ns + dt) for dt in (-2_500_000, 2_500_000)))[3:] / 0.005
        reading = change(step / 200, np.concatenate([turn @ T_BASE_IMU[:3, :3] + BIAS, T_BASE_IMU[2, :3]]))  # in g
        if reading is not None:
            yield step / 200, Imu(stamp_ns, "imu", tuple(reading))


def drive_with(change, T_base_imu=T_BASE_IMU):
    localizer, steps = started(DRIVE), []
    localizer.observer = lambda estimate, step, odometer: steps.append(step)
    clouds = ((t + 0.1, one) for t, one in messages(DRIVE) if isinstance(one, Cloud))
    imus = ((t, lambda one=one: localizer.add_imu(one)) for t, one in readings(change))
    mounts = [*DRIVE.mounts(), Transform("base_link", "imu", 0, se3.to_xyz_quaternion(T_base_imu))]
    return run(localizer, DRIVE, heapq.merge(imus, clouds, key=lambda pair: pair[0]), mounts), steps


def test_it_predicts_the_turns_and_knows_down():
    (outcome, steps), (without, _) = drive_with(lambda _, reading: reading), drive_with(lambda *_: None)
    outcome.assert_tracks(0.02)
    assert not outcome.faults and outcome.score().rmse < without.score().rmse
    assert np.mean([step.guess.source == "the IMU" for step in steps[1:]]) > 0.8
    assert np.allclose(steps[-2].scan.turned, steps[-2].motion[3:], atol=0.001)  # the bias would be twice that
    assert np.allclose(steps[-2].scan.up, [0, 0, 1], atol=0.03)


FLAWS = {
    "dies": lambda t, reading: reading if t < 1.5 else None,
    "lies": lambda t, reading: reading + 1.0 * (t > 1.5),
    "is in degrees": lambda t, reading: np.degrees(reading),
    "sends NaN": lambda t, reading: reading * (math.nan if t > 1.5 else 1),
}


@pytest.mark.parametrize("flaw", [*FLAWS, "is upside down"])
def test_a_bad_one_is_a_fault_and_never_a_stop(flaw):
    T_base_imu = T_BASE_IMU if flaw in FLAWS else se3.from_xyz_rpy([0, 0, 0, math.pi, 0, 0]) @ T_BASE_IMU
    outcome, _ = drive_with(FLAWS.get(flaw, lambda _, reading: reading), T_base_imu)
    outcome.assert_tracks(0.15, 0.95)
    assert "bad_imu" in outcome.faults and all(status.state.trusted for status in outcome.statuses)


def test_it_is_read_from_its_bytes():
    store = get_typestore(Stores.ROS2_JAZZY)
    make = {name.rpartition("/")[2]: kind for name, kind in store.types.items() if "geometry" in name or "std" in name}
    header = make["Header"](store.types["builtin_interfaces/msg/Time"](3, 4), "/imu")
    parts = make["Quaternion"](0, 0, 0, 1), make["Vector3"](1, 2, 3), make["Vector3"](4, 5, 6)
    message = store.types["sensor_msgs/msg/Imu"](header, *(one for part in parts for one in (part, np.full(9, 7.0))))
    raw = bytes(store.serialize_cdr(message, message.__msgtype__))
    assert imu_from_bytes(raw) == Imu(3 * SECOND + 4, "imu", (1, 2, 3, 4, 5, 6))
