"""Holds each cloud until its transforms have come, groups the sensors' clouds, and names what is amiss."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings, parse_box
from registration_ros.fitting.plane_model import TIME
from registration_ros.geometry.se3 import separation
from registration_ros.jit import kernel
from registration_ros.localization.cadence import Cadence, Order
from registration_ros.localization.calibration import Calibration
from registration_ros.localization.faults import Faults
from registration_ros.localization.frames import JUMP_NS, FrameHistory
from registration_ros.localization.inertial import Inertial
from registration_ros.localization.messages import Cloud
from registration_ros.localization.odometry import PATIENCE_NS, Odometry
from registration_ros.localization.scan import Sweep, time_range

_NO_BOXES = np.zeros((0, 18))
SILENCE_NS, SILENCE_PERIODS = 10**9, 3  # without a cloud, after both of which the state says so
_MOST_HELD = 200
_STIRRED = 0.02  # metres or radians
Source = tuple[str, str]  # a topic, and a frame, since sensors may share a topic


class Skipped(NamedTuple):
    stamp_ns: int
    reason: str


class ClockJump(NamedTuple):
    reason: str


@dataclass
class _Held:
    cloud: Cloud
    source: Source
    middle: float
    half_span: float
    stamps_ns: tuple[int, ...]  # start, middle, end
    clocks_ns: dict[Source, int]  # each sensor's last stamp when this came, since they may not share a clock
    arrived_ns: int | None = None  # by the driver's clock


class Intake:
    def __init__(self, settings: Settings, faults: Faults, calibration: Calibration) -> None:
        self.frames, self._faults, self._calibration = FrameHistory(), faults, calibration
        self.odometry = Odometry(self.frames, settings.odom_frame_id, settings.base_frame_id)
        self.inertial = Inertial(self.frames, settings.base_frame_id, faults)
        self.missed = 0
        self.period_ns = 0  # of the leading sensor
        self._queue: deque[_Held | Skipped | ClockJump] = deque()
        self._cadences: dict[Source, Cadence] = {}
        self._lead: tuple[Source, int] | None = None  # the sensor that sets the instants, and its last one
        self._companions: dict[Source, tuple[int, Sweep]] = {}  # since when each has waited, and its latest
        self._clocks_ns: dict[Source, int] = {}
        self._odometry_seen: dict[Source, tuple[int | None, int]] = {}  # its last stamp, and each sensor's then
        self._latest: dict[Source, Sweep] = {}  # the first of each sensor's latest run of equal clouds
        self.moving = False  # by the scans, which is all there is to know without odometry
        self._heard_ns: int | None = None
        self._heard = False
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings, self._boxes = settings, [parse_box(box) for box in settings.exclusion_boxes]

    @property
    def holding(self) -> bool:
        return bool(self._queue)

    def skip(self, stamp_ns: int, reason: str) -> None:
        self._queue.append(Skipped(stamp_ns, reason))
        self._heard = True

    def excuse(self, topic: str) -> None:
        """A message came that was not read, so the gap that it leaves is no loss."""
        self._heard = True
        for source, cadence in self._cadences.items():
            cadence.excused += source[0] == topic

    def _keep_time(self, stamp_ns: int, source: Source) -> bool:
        """Count a message's arrival. False if its stamp is out of line."""
        self._heard = True
        cadence = self._cadences.get(source) or self._cadences.setdefault(source, Cadence())
        wheels_ns = self.odometry.newest(stamp_ns) if cadence.leaps(stamp_ns) else None
        order = cadence.add(stamp_ns, wheels_ns is not None and abs(wheels_ns - stamp_ns) < JUMP_NS)
        if order is Order.JUMPED:
            self._restart(source)
        if cadence.missed:
            self.missed += cadence.missed
            remedy = "for large clouds use reliable QoS or the shipped DDS profile, or lighten the load"
            self._faults.note("lost_messages", f"{self.missed} scans are missing, by the gaps in stamps; {remedy}")
        return order is not Order.STRAY

    def add(self, cloud: Cloud, topic: str) -> None:
        source = topic, cloud.frame
        if not self._keep_time(cloud.stamp_ns, source):
            return self.skip(cloud.stamp_ns, "its stamp does not follow on from the last one's")
        first, last = time_range(cloud.points)
        if not math.isfinite(first + last):
            reason = "its point times are not numbers; check the driver's time field"
            return self.skip(cloud.stamp_ns, self._faults.note("bad_cloud", reason))
        if (
            not cloud.flat and len(cloud.points) and not (cloud.points[0, 2] or cloud.points[:, 2].any())
        ):  # a 2D scanner's, published as a cloud
            cloud = cloud._replace(flat=True)
        if cloud.flat and self._calibration.rays_reversed:
            cloud = cloud._replace(points=cloud.points.copy())
            cloud.points[:, TIME] = first + last - cloud.points[:, TIME]
        middle, half_span = (first + last) / 2, (last - first) / 2 * self._settings.deskew
        instant_ns, half_ns = cloud.stamp_ns + round(middle * 1e9), round(half_span * 1e9)
        self._clocks_ns[source], stamps_ns = cloud.stamp_ns, (instant_ns - half_ns, instant_ns, instant_ns + half_ns)
        if newest_ns := self.odometry.newest(instant_ns):
            self._calibration.leads_ns.append(instant_ns + half_ns - newest_ns)
        self._queue.append(_Held(cloud, source, middle, half_span, stamps_ns, dict(self._clocks_ns)))

    def _restart(self, source: Source) -> None:
        reason = "the clock jumped back, as when a bag loops; the pose is sought afresh"
        self._queue = deque(
            Skipped(item.cloud.stamp_ns, reason) if isinstance(item, _Held) else item for item in self._queue
        )
        self._queue.append(ClockJump(self._faults.note("clock_jump", reason)))
        self._cadences, self._lead, self._companions = {source: self._cadences[source]}, None, {}

    def silence(self, now_ns: int) -> str:
        """What to say if no cloud has come for long, by the driver's clock."""
        if self._heard or self._heard_ns is None or now_ns < self._heard_ns:
            self._heard_ns, self._heard = now_ns, False
            self._faults.clear("no_clouds")
        if now_ns - self._heard_ns < max(SILENCE_NS, SILENCE_PERIODS * min(self.period_ns, SILENCE_NS)):
            return ""
        topics = ", ".join(self._settings.cloud_topics + self._settings.scan_topics) or "points"
        return self._faults.hold("no_clouds", f"no clouds arrive on {topics}; start the driver, or remap the topic")

    def ready(self, now_ns: int | None, flush: bool) -> Iterator[list[Sweep] | Skipped | ClockJump]:
        """The groups of sweeps that need wait no longer, each with its leading sweep first."""
        while self._queue:
            held = self._queue[0]
            if not isinstance(held, _Held):
                self._queue.popleft()
                yield held
                continue
            if held.arrived_ns is None:
                held.arrived_ns = now_ns
            waited_ns = 0 if now_ns is None or held.arrived_ns is None else abs(now_ns - held.arrived_ns)
            for source, clock_ns in self._clocks_ns.items():
                waited_ns = max(waited_ns, clock_ns - held.clocks_ns.setdefault(source, clock_ns))
            sweep = self._place(held, not flush and waited_ns < PATIENCE_NS and len(self._queue) < _MOST_HELD)
            if sweep is None:
                return
            self._queue.popleft()
            if isinstance(sweep, str):
                yield Skipped(held.cloud.stamp_ns, sweep)
            elif group := self._group(sweep, held.source):
                yield group

    def _place(self, held: _Held, patient: bool) -> Sweep | str | None:
        """The sweep, or why it cannot be used, or None if waiting may help."""
        base, frame, stamps_ns = self._settings.base_frame_id, held.cloud.frame, held.stamps_ns
        if offset_ns := self._calibration.offset_ns:
            stamps_ns = tuple(stamp_ns + offset_ns for stamp_ns in stamps_ns)
        newest_ns = self.odometry.newest(stamps_ns[2])
        behind_ns = 0 if newest_ns is None else stamps_ns[2] - newest_ns
        if patient and (0 < behind_ns < PATIENCE_NS or (newest_ns is None and self._lead is None)):
            return None
        if patient and self.inertial.is_late_for(held.stamps_ns[2]):
            return None
        advancing = self._odometry_advances(held, newest_ns)
        T_odom_base = None if newest_ns is None else self.odometry.poses(stamps_ns)
        if T_odom_base is None and abs(behind_ns) > JUMP_NS and advancing:
            remedy = "synchronize the sensor's clock, or set restamp to true"
            message = f"scans are stamped {behind_ns * 1e-9:+.1f} s from the odometry; {remedy}"
            return self._faults.note("clock_offset", message)
        if T_odom_base is None and behind_ns > 0:
            remedy = "check its publisher. Until then the pose rests on the scans alone"
            self._faults.hold("stale_odometry", f"the odometry has stopped, or comes too late; {remedy}")
        else:
            self._faults.clear("stale_odometry")

        T_base_sensor = self.frames.lookup_each(base, frame, stamps_ns)
        T_box_sensor = [self.frames.lookup(name, frame, stamps_ns[1]) for name, _ in self._boxes]
        lacking = [base] if T_base_sensor is None else []
        lacking += [name for (name, _), T in zip(self._boxes, T_box_sensor, strict=True) if T is None]
        if T_base_sensor is None or lacking:
            return None if patient else self._faults.note("missing_transform", self._lack(lacking[0], frame))
        if len(self._cadences) == 1:  # otherwise they may be another sensor's, and clear themselves
            self._faults.clear("missing_transform", "clock_offset")
        rows = [(*T[:3].ravel(), *box[1]) for T, box in zip(T_box_sensor, self._boxes, strict=True) if T is not None]
        boxes = np.array(rows) if rows else _NO_BOXES
        if T_odom_base is not None and self._calibration.T_base_turned is not None:
            T_odom_base = T_odom_base @ self._calibration.T_base_turned
        sweep = Sweep(held.cloud, held.middle, held.half_span, T_base_sensor, T_odom_base, boxes)
        if self._is_frozen(sweep, held.source):
            message = f"the driver of {frame} repeats one cloud while the vehicle moves; restart it, or check its cable"
            return self._faults.note("frozen_sensor", message)
        return sweep

    def _is_frozen(self, sweep: Sweep, source: Source) -> bool:
        """A simulator with no noise repeats its cloud too, but only while the vehicle stands still."""
        first = self._latest.get(source)
        if first is None or not _are_equal(first.cloud.points, sweep.cloud.points):
            self._latest[source] = sweep
            return False
        if first.T_odom_base is None or sweep.T_odom_base is None:
            return self.moving
        return sum(separation(first.T_odom_base[1], sweep.T_odom_base[1])) > _STIRRED

    def _odometry_advances(self, held: _Held, newest_ns: int | None) -> bool:
        """Judged by the sensor's own clock, and over a while, since odometry may be the slower of the two."""
        seen = self._odometry_seen.get(held.source)
        if seen is None or seen[0] != newest_ns:
            seen = self._odometry_seen[held.source] = newest_ns, held.cloud.stamp_ns
        return abs(held.cloud.stamp_ns - seen[1]) < PATIENCE_NS

    def _lack(self, target: str, frame: str) -> str:
        if self.frames.connects(target, frame):
            return f"TF has no {target} -> {frame} at the scan's time; publish it more often, or on /tf_static"
        other = ", or set base_frame_id" if target == self._settings.base_frame_id else ", or mend exclusion_boxes"
        return f"TF has no {target} -> {frame}; publish it, for example with static_transform_publisher{other}"

    def _group(self, sweep: Sweep, source: Source) -> list[Sweep]:
        """One sensor leads, and the others' latest sweeps join its next. If it falls silent, another takes over."""
        instant_ns = sweep.instant_ns
        if self._lead and self._lead[0] != source:
            # By this sensor's own clock too, since the leader's may be ahead.
            since_ns = min(self._lead[1], self._companions.get(source, (instant_ns,))[0])
            if instant_ns - since_ns < max(PATIENCE_NS // 2, 2.5 * self.period_ns):
                self._companions[source] = since_ns, sweep
                return []
        self._lead, self.period_ns = (source, instant_ns), self._cadences[source].period_ns
        self._companions.pop(source, None)
        others = [one for _, one in self._companions.values() if abs(one.instant_ns - instant_ns) < PATIENCE_NS // 2]
        self._companions.clear()
        return [sweep, *others]


@kernel
def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """As far as the shorter sample goes, and whatever the points' times."""
    for i in range(min(len(first), len(second))):
        for k in range(TIME):
            if first[i, k] != second[i, k]:
                return False
    return len(first) > 0 and len(second) > 0
