"""The heartbeat that Nav2's lifecycle manager expects of each node that it has activated."""

from __future__ import annotations

import time
import uuid

from rclpy.node import Node

from registration_ros.ros import runtime

_TIMEOUT_SECONDS = 4.0  # the manager's default; each end only reports its own


class Bond:
    """It says that the node is alive, not that it is localized: a manager answers a broken bond by resetting all.

    Nav2's nodes do nothing when their manager dies, so this end need not listen.
    """

    def __init__(self, node: Node, period: float, managed: bool) -> None:
        self._message = None
        try:
            from bond.msg import Status
        except ImportError:
            if managed:
                node.get_logger().warning("the package bond is not installed, so set the manager's bond_timeout to 0")
            return
        # Made now, since the manager allows only 2 s after activation and discovery may take as long.
        self._publisher = node.create_publisher(Status, "bond", 5)
        self._message = Status(id=node.get_name(), heartbeat_timeout=_TIMEOUT_SECONDS, heartbeat_period=period)

    def form(self) -> None:
        if self._message is not None:
            self._message.instance_id, self._message.active = str(uuid.uuid4()), True

    def beat(self) -> None:
        if self._message is not None and self._message.active:
            self._send()

    def end(self) -> None:
        """Said only once: a late repeat would break the bond that the manager forms on resuming."""
        if self._message is not None and self._message.active:
            self._message.active = False
            self._send()

    def _send(self) -> None:
        assert self._message is not None
        self._message.header.stamp = runtime.time_message(time.monotonic_ns())
        self._publisher.publish(self._message)
