"""One sensor's way through a drive, as the localizer follows it, beside the wheels' own account."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.fitting.floor import floor_under
from registration_ros.fitting.plane_model import TIME
from registration_ros.fitting.surface_icp import deskewed
from registration_ros.geometry import se3
from registration_ros.localization.estimate import Estimate, State
from registration_ros.localization.local_map import Odometer
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud, Transform
from registration_ros.localization.odometry import Odometry
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.tracker import Step, Tracker
from registration_ros.replay.commissioning.streams import Stream
from registration_ros.replay.driver import Replay

Progress = Callable[[Iterable[tuple[Estimate, float]], int], Iterable[tuple[Estimate, float]]]
_FLOOR_EVERY = 0.15  # metres between two looks at the floor
_MEASURING = {"planar": False, "remove_ground": False, "max_deviation": 10.0}
_DOUBT = np.array([0.03] * 3 + [0.015] * 3) ** 2  # metres and radians: wide beside what a scan fixes
_SKIPPED = "skipped: "


class Adjustment(NamedTuple):
    """What is changed of a sensor's messages before the localizer sees them."""

    T_tf_sensor: np.ndarray = np.eye(4)  # the sensor, in the frame that TF has for it
    time_offset: float = 0.0
    rays_reversed: bool = False


class Skip(NamedTuple):
    """A run of scans that could not be used."""

    start: float
    end: float
    scans: int
    reason: str
    blind: bool  # something stood in front of the sensor


class Track(NamedTuple):
    """Times are stamps, in seconds from the start of the bag."""

    adjustment: Adjustment
    T_base_tf: np.ndarray | None  # the mount as TF has it; None if no scan could be placed
    flat: bool
    timed_rays: bool  # of a 2D scanner
    seconds: np.ndarray  # of each scan that was followed
    poses: np.ndarray  # N x 7: the base, as the adjusted mount puts it
    pieces: np.ndarray  # poses share a frame if they share this number
    weak: np.ndarray  # the scene left a level motion open
    rmse: np.ndarray  # of its fit to the local map
    wheels: np.ndarray  # rows of time, x, y and unwrapped yaw
    floors: np.ndarray  # rows of time, the floor's slopes along x and y, and its height under the base
    skips: list[Skip]

    @property
    def comparable(self) -> bool:
        """Whether there is motion by the scans and by the wheels."""
        return self.T_base_tf is not None and min(len(self.seconds), len(self.wheels)) > 1


def _loosen(tracker: Tracker) -> None:
    """Let the next scan alone decide. A pose that leans on the wheels would confirm any mount and any stamp."""
    covariance = tracker.motion.covariance.copy()
    covariance[:6, :6] += np.diag(_DOUBT)
    tracker.motion = tracker.motion._replace(covariance=covariance)


class _OneSensor(Localizer):
    """The localizer, shown one sensor only, and kept from correcting what is to be measured."""

    def __init__(
        self, settings: Settings, prior: PriorMap | None, stream: Stream, adjustment: Adjustment, zero_ns: int
    ) -> None:
        super().__init__(settings.updated(_MEASURING), prior, self_calibrating=False)
        self.stream, self.adjustment, self.zero_ns = stream, adjustment, zero_ns
        self.T_base_tf: np.ndarray | None = None
        self.flat = self.timed = False
        self.scan_rows, self.wheel_rows, self.floor_rows = array("d"), array("d"), array("d")
        self._wheels = Odometry(self.frames, settings.odom_frame_id, settings.base_frame_id)
        self._piece, self._pose_source, self._floor_at = 0, object(), np.full(3, math.inf)
        self._scan_ns = 0
        self._adjusted_frame = f"{stream.frame} (adjusted)"
        pose = se3.to_xyz_quaternion(adjustment.T_tf_sensor)
        self.add_transform(Transform(stream.frame, self._adjusted_frame, 0, pose), True)
        self.observer = self._observe

    def add_transform(self, transform: Transform, static: bool = False) -> None:
        super().add_transform(transform, static)
        self._note_wheels(transform.stamp_ns)

    def add_odometry(self, pose: Transform) -> None:
        super().add_odometry(pose)
        if math.isfinite(sum(pose.pose)) and abs(math.hypot(*pose.pose[3:]) - 1) < 0.1:
            self._wheels.add(pose)
            self._note_wheels(pose.stamp_ns)

    def add_cloud(self, cloud: Cloud, source: str = "") -> None:
        if (source, cloud.frame) != self.stream[:2]:
            return
        if self.adjustment.rays_reversed and len(cloud.points):
            cloud, times = cloud._replace(points=cloud.points.copy()), cloud.points[:, TIME]
            cloud.points[:, TIME] = times.min() + times.max() - times
        self._scan_ns = cloud.stamp_ns + round(self.adjustment.time_offset * 1e9)
        moved = not np.array_equal(self.adjustment.T_tf_sensor, np.eye(4))
        frame = self._adjusted_frame if moved else cloud.frame
        super().add_cloud(cloud._replace(stamp_ns=self._scan_ns, frame=frame), source)

    def add_bad_cloud(self, stamp_ns: int, reason: str, source: str = "") -> None:
        if source == self.stream.topic:
            super().add_bad_cloud(stamp_ns, reason, source)

    def _note_wheels(self, stamp_ns: int) -> None:
        newest_ns, rows = self._wheels.newest(self._scan_ns or stamp_ns), self.wheel_rows
        if newest_ns is None or (rows and (newest_ns - self.zero_ns) / 1e9 <= rows[-4]):
            return
        if (T := self._wheels.poses([newest_ns])) is not None:
            rows.extend(((newest_ns - self.zero_ns) / 1e9, T[0, 0, 3], T[0, 1, 3], math.atan2(T[0, 1, 0], T[0, 0, 0])))

    def _observe(self, estimate: Estimate, step: Step, odometer: Odometer) -> None:
        scan, seconds = step.scan, (step.scan.stamp_ns - self.zero_ns) / 1e9
        self.flat = odometer.map.surface.flat
        if self.T_base_tf is None:
            self.T_base_tf = self.frames.lookup(self.settings.base_frame_id, self.stream.frame, scan.stamp_ns)
        T, weak = step.fit.T_target_source, bool({"x", "y", "yaw"} & set(step.fit.weak))
        self.timed |= bool(scan.flat and scan.points[0, TIME])
        if not self.flat and math.dist(T[:3, 3], self._floor_at) > _FLOOR_EVERY:
            self._floor_at = T[:3, 3]
            if floor := floor_under(deskewed(scan.points, step.fit.velocity).T):
                self.floor_rows.extend((seconds, *floor))
        if not weak:
            _loosen(odometer.tracker)
        frame: object = odometer.tracker
        if self.prior is not None and estimate.T_map_base is not None:
            T, weak, frame = estimate.T_map_base, estimate.state is State.DEGRADED, self.prior
            if not weak and self._follower.tracker is not None:
                _loosen(self._follower.tracker)
        self._piece, self._pose_source = self._piece + (frame is not self._pose_source), frame
        self.scan_rows.extend((seconds, *se3.to_xyz_quaternion(T), self._piece, weak, step.fit.rmse))


def follow(
    replay: Replay, stream: Stream, adjustment: Adjustment, progress: Progress, prior: PriorMap | None = None
) -> Track:
    """Poses are those in `prior` where it holds them, and otherwise those in a local map."""
    zero_ns = replay.bag.start_ns
    localizer = _OneSensor(replay.settings, prior, stream, adjustment, zero_ns)
    skips: list[Skip] = []
    skipping = False
    for estimate, _ in progress(replay.run(localizer), len(stream.stamps)):
        seconds, before, skipping = (estimate.stamp_ns - zero_ns) / 1e9, skipping, estimate.reason.startswith(_SKIPPED)
        if prior is None and estimate.state is State.LOST:  # only the motion counts, so the old place is not sought
            localizer.search_again()
        if skipping and before:
            skips[-1] = skips[-1]._replace(end=seconds, scans=skips[-1].scans + 1)
        elif skipping:
            reason = estimate.reason.removeprefix(_SKIPPED)
            skips.append(Skip(seconds, seconds, 1, reason, reason == replay.faults.get("blind")))
    scans, wheels = np.reshape(localizer.scan_rows, (-1, 11)), np.reshape(localizer.wheel_rows, (-1, 4))
    wheels[:, 3] = np.unwrap(wheels[:, 3])
    followed = scans[:, 0], scans[:, 1:8], scans[:, 8], scans[:, 9] > 0, scans[:, 10]
    floors = np.reshape(localizer.floor_rows, (-1, 4))
    return Track(adjustment, localizer.T_base_tf, localizer.flat, localizer.timed, *followed, wheels, floors, skips)
