"""What a localizer node in another process publishes, gathered as plain values."""

from __future__ import annotations

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from registration_ros.ros.conversions import pose_numbers

_EVERY_LATCHED = QoSProfile(depth=1000, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Listener:
    def __init__(self, node: Node) -> None:
        self.status: dict[str, str] = {}  # the latest
        self.statuses: list[dict[str, str]] = []
        self.poses: list[tuple[float, ...]] = []  # stamp in seconds, x, y, z, qx, qy, qz, qw
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        node.create_subscription(DiagnosticStatus, "localizer/status", self._on_status, _EVERY_LATCHED)
        node.create_subscription(PoseWithCovarianceStamped, "localizer/pose", self._on_pose, _EVERY_LATCHED)

    def listen(self, seconds: float = 0.0) -> None:
        """Takes one message of any of the node's subscriptions, waiting at most this long."""
        self._executor.spin_once(seconds)

    def close(self) -> None:
        self._executor.shutdown()

    def _on_status(self, message: DiagnosticStatus) -> None:
        self.status = {pair.key: pair.value for pair in message.values}
        self.statuses.append(self.status)

    def _on_pose(self, message: PoseWithCovarianceStamped) -> None:
        stamp = message.header.stamp
        self.poses.append((stamp.sec + stamp.nanosec / 1e9, *pose_numbers(message.pose.pose)))
