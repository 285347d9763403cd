"""When each message of a bag came, and how it was stamped."""

from __future__ import annotations

import contextlib
from array import array
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.decode import restamped, stamp_from_bytes, tf_from_bytes
from registration_ros.localization.frames import FrameHistory
from registration_ros.replay.driver import Replay
from registration_ros.replay.survey import SENSOR_DECODERS, Survey

_IMU = "sensor_msgs/msg/Imu"
_LEAST_STEP = 0.5  # seconds, of a clock
_AROUND = 10.0  # seconds on either side of a step, which tell it from a stray stamp and from a recorder that stalled
_BACKLOG = 1.0  # seconds in which a recorder may still be given old messages
_MOST_LEAPS = 1000
_MOST_SENSORS = 32


class Gap(NamedTuple):
    start: float
    seconds: float


class Stream(NamedTuple):
    """Times are seconds from the start of the bag."""

    topic: str
    frame: str  # of a sensor, or the child of a TF edge
    arrivals: np.ndarray
    stamps: np.ndarray

    @property
    def name(self) -> str:
        return f"{self.topic} ({self.frame})" if self.frame else self.topic

    @property
    def period(self) -> float:
        return float(np.median(np.diff(np.sort(self.stamps)))) if len(self.stamps) > 1 else 0.0

    @property
    def lead(self) -> float:
        """Of the stamps over the recorder's clock."""
        return float(np.median(self.stamps - self.arrivals))

    def gaps(self, end: float) -> list[Gap]:
        """After each message, longest first. The last one lasts until `end`."""
        seconds = np.diff(self.arrivals, append=end)
        longest = np.argsort(-seconds, kind="stable")[: max(1, int((seconds > 2 * self.period).sum()))]
        return [Gap(*pair) for pair in zip(self.arrivals[longest].tolist(), seconds[longest].tolist(), strict=True)]

    def clock_step(self) -> Gap | None:
        """The first lasting leap of the stamps that the recorder's clock did not make."""
        leads, steps, period = self.stamps - self.arrivals, np.diff(self.stamps), self.period
        leaps = (np.abs(np.diff(leads)) > _LEAST_STEP) & (np.abs(steps - period) > _LEAST_STEP)
        leaps &= self.arrivals[1:] > self.arrivals[0] + _BACKLOG
        around = max(round(_AROUND / max(period, 1e-3)), 3)
        for k in (np.flatnonzero(leaps)[:_MOST_LEAPS] + 1).tolist():
            before, after = leads[max(k - around, 0) : k], leads[k : k + around]
            # A delay only ever lowers a lead, so the high ones show the clock.
            step = np.quantile(after, 0.75) - np.quantile(before, 0.75)
            if min(len(before), len(after)) > 2 and abs(step) > _LEAST_STEP and step * (leads[k] - leads[k - 1]) > 0:
                return Gap(float(self.arrivals[k]), float(step))
        return None


class Streams(NamedTuple):
    sensors: list[Stream]  # one for each frame, since sensors may share a topic
    others: list[Stream]  # the odometry, the TF edges that move the base or a sensor, and IMUs
    start: float
    end: float


def first_frames(survey: Survey) -> FrameHistory:
    """The TF tree as it stood at the start, held still."""
    frames = FrameHistory()
    for edge in (*survey.statics.values(), *(edge for edge, _ in survey.moving.values())):
        with contextlib.suppress(InputError):
            frames.add(edge, True)
    return frames


def read_streams(replay: Replay) -> Streams:
    bag, survey, settings = replay.bag, replay.survey, replay.settings
    sensors = {topic.name: SENSOR_DECODERS[topic.type] for topic in replay.sensors}
    others = [*filter(None, [settings.odom_topic]), *(topic.name for topic in survey.of_type(_IMU))]
    rows: dict[tuple[str, str], array[int]] = defaultdict(lambda: array("q"))
    for time_ns, name, raw in bag.messages([*sensors, *others, *survey.tf_topics], replay.start_ns, replay.stop_ns):
        ros1 = bag.topics[name].ros1
        with contextlib.suppress(InputError):  # the localizer names what cannot be read
            if name in sensors:
                cloud = sensors[name](raw, 0, ros1)
                rows[name, cloud.frame].extend(
                    (time_ns, restamped(cloud, time_ns)[0] if settings.restamp else cloud[0])
                )
            elif name in others:
                rows[name, ""].extend((time_ns, stamp_from_bytes(raw, ros1) or 0))
            else:
                for edge in tf_from_bytes(raw, ros1):
                    rows[name, edge.child].extend((time_ns, edge.stamp_ns))
    streams = [Stream(*key, *((np.reshape(row, (-1, 2)) - bag.start_ns).T / 1e9)) for key, row in sorted(rows.items())]
    seen = [stream for stream in streams if stream.topic in sensors]
    if len(seen) > _MOST_SENSORS:
        raise InputError(
            f"the scans come in {len(seen)} frames, and at most {_MOST_SENSORS} are read; check the driver"
        )
    carrying = {"", *(frame for stream in seen for frame in survey.ancestors(stream.frame))}
    carrying -= set(survey.ancestors(settings.odom_frame_id))
    rest = [stream for stream in streams if stream.topic not in sensors and stream.frame in carrying]
    start, end = ((ns - bag.start_ns) / 1e9 for ns in (replay.start_ns, min(replay.stop_ns, bag.end_ns)))
    return Streams(seen, rest, start, end)
