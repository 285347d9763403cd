"""The node's one moving edge in TF: map -> odom, or map -> base where there is no odometry."""

from __future__ import annotations

import collections

import numpy as np
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from registration_ros.config.configuration import Configuration
from registration_ros.io import decode
from registration_ros.localization.estimate import Estimate, State
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Transform
from registration_ros.ros import runtime
from registration_ros.ros.conversions import fill


class Correction:
    """Only ever a trusted correction. It outlives a lapse of trust by `tf_hold`, but never a pose believed wrong."""

    def __init__(self, node: Node, configuration: Configuration, localizer: Localizer) -> None:
        self.configuration = configuration
        self._node, self._localizer = node, localizer
        self._publisher = node.create_publisher(TFMessage, "/tf", runtime.TF)
        self._edge = TransformStamped()
        self._edge.header.frame_id = configuration.localizer.global_frame_id
        self._message = TFMessage(transforms=[self._edge])
        self._resending = False
        self._has_odometry = False  # ever; then the base has a parent
        self._doubted_ns: int | None = None  # since when it has not been trusted
        self._sent: collections.deque[Transform] = collections.deque(maxlen=256)  # newest first

    def update(self, estimate: Estimate) -> None:
        if estimate.T_map_base is None:
            return
        settings = self.configuration.localizer
        if estimate.T_odom_base is not None:
            first, self._resending, self._has_odometry, self._doubted_ns = not self._resending, True, True, None
            if first:
                self.resend()
        elif not self._has_odometry:
            # A frame has one parent, so the map holds the top of the vehicle's tree. A moving pose is not post-dated.
            top = self._localizer.frames.root(settings.base_frame_id)
            T_base_top = self._localizer.frames.lookup(settings.base_frame_id, top, estimate.stamp_ns)
            if T_base_top is not None:
                self._set(top, estimate.T_map_base @ T_base_top)
                self._send(estimate.stamp_ns)

    def resend(self) -> None:
        now_ns, settings = self._node.get_clock().now().nanoseconds, self.configuration.node
        T_map_odom = self._localizer.T_map_odom
        held_out = self._doubted_ns is not None and not 0 <= now_ns - self._doubted_ns < settings.tf_hold * 1e9
        if T_map_odom is None or held_out:
            self._resending = False
        elif self._resending:
            self._set(self.configuration.localizer.odom_frame_id, T_map_odom)
            self._send(now_ns + round(settings.transform_tolerance * 1e9))

    def withdraw(self, state: State) -> None:
        if state is State.WAITING:  # no search is under way, so there is nothing to bridge
            self._resending = False
        elif self._doubted_ns is None:
            self._doubted_ns = self._node.get_clock().now().nanoseconds

    def concerns(self, edge: Transform) -> bool:
        """Whether it ties the vehicle to the map. Such an edge must not come back in as a measurement."""
        settings = self.configuration.localizer
        if edge.child == settings.odom_frame_id:
            return True
        from_map = edge.parent == settings.global_frame_id
        return from_map and self._localizer.frames.connects(edge.child, settings.base_frame_id)

    def is_rival(self, edge: Transform) -> bool:
        return self.configuration.node.tf_broadcast and edge not in self._sent

    def close(self) -> None:
        self._node.destroy_publisher(self._publisher)

    def _set(self, child: str, T_map_child: np.ndarray) -> None:
        self._edge.child_frame_id = child
        fill(self._edge.transform.translation, self._edge.transform.rotation, T_map_child)

    def _send(self, stamp_ns: int) -> None:
        # A paused simulation repeats its time, and tf2 complains of every repeat.
        if self.configuration.node.tf_broadcast and not (self._sent and self._sent[0].stamp_ns == stamp_ns):
            self._edge.header.stamp.sec, self._edge.header.stamp.nanosec = divmod(stamp_ns, 10**9)
            self._sent.appendleft(decode.decode_tf(self._message)[0])
            self._publisher.publish(self._message)
