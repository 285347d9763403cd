"""Where the wheels say the vehicle was: from TF, or else from the topic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from registration_ros.localization.frames import FrameHistory
from registration_ros.localization.messages import Transform

PATIENCE_NS = 500_000_000  # how long a scan waits for the transforms that it needs


class Odometry:
    def __init__(self, frames: FrameHistory, odom_frame: str, base_frame: str) -> None:
        self._frames, self._odom_frame, self._base_frame = frames, odom_frame, base_frame
        self._topic, self._topic_child = FrameHistory(), base_frame
        self._from_tf = True
        self.source = 0  # changes with the source, since two sources need not agree

    def add(self, pose: Transform) -> None:
        self._topic_child = pose.child or self._base_frame
        self._topic.add(Transform(self._odom_frame, self._topic_child, pose.stamp_ns, pose.pose))

    def newest(self, wanted_ns: int) -> int | None:
        """The last stamp of the source that serves the wanted instant best; None if there is no odometry."""
        newest, from_tf = self._frames.newest(self._odom_frame, self._base_frame), True
        if newest is None or abs(newest - wanted_ns) > PATIENCE_NS:
            on_topic = self._topic.newest(self._odom_frame, self._topic_child)
            if on_topic is not None and (
                newest is None or abs(on_topic - wanted_ns) + PATIENCE_NS // 2 < abs(newest - wanted_ns)
            ):
                newest, from_tf = on_topic, False
        self.source += from_tf != self._from_tf
        self._from_tf = from_tf
        return newest

    def poses(self, stamps_ns: Sequence[int]) -> np.ndarray | None:
        """T_odom_base at each stamp, from the source that `newest` last chose."""
        if self._from_tf:
            return self._frames.lookup_each(self._odom_frame, self._base_frame, stamps_ns)
        T_odom_child = self._topic.lookup_each(self._odom_frame, self._topic_child, stamps_ns)
        if T_odom_child is None or self._topic_child == self._base_frame:
            return T_odom_child
        T_child_base = self._frames.lookup_each(self._topic_child, self._base_frame, stamps_ns)
        return None if T_child_base is None else T_odom_child @ T_child_base
