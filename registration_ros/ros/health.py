"""State and faults: in the status, the diagnostics and the log."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.duration import Duration
from rclpy.node import Node
from std_msgs.msg import Bool

from registration_ros.localization.estimate import State, Status
from registration_ros.ros import runtime

_LOG_AGAIN_SECONDS = 30.0  # a lasting fault is logged again, for whoever looks late


class Health:
    """Lives as long as the node, so that an inactive node says so too.

    `names` gives the values whose change is news, and `figures` the others.
    """

    def __init__(self, node: Node, names: Callable[[], dict[str, str]], figures: Callable[[], dict[str, str]]) -> None:
        self._node, self._names, self._figures = node, names, figures
        self._named: dict[str, str] = {}
        self._status = node.create_publisher(DiagnosticStatus, "~/status", runtime.LATCHED)
        self._localized = node.create_publisher(Bool, "~/localized", runtime.LATCHED)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._state: tuple[State, str] | None = None
        self._logged: dict[str, float] = {}  # the faults that hold, and when each was last logged
        self._published_at = -math.inf

    def update(self, status: Status) -> None:
        """Publishes a change at once, and otherwise once a second."""
        now = time.monotonic()
        state = status.state, status.reason if status.state is State.WAITING else ""
        changed = state != self._state or {fault.name for fault in status.faults} != self._logged.keys()
        names, self._named = self._named, self._names()
        if not changed and names == self._named and now - self._published_at < 0.95:
            return
        self._localized.publish(Bool(data=status.state.trusted))
        message = self._message(status)
        self._status.publish(message)
        if self._diagnostics.get_subscription_count():
            array = DiagnosticArray(status=[message])
            array.header.stamp = self._node.get_clock().now().to_msg()
            self._diagnostics.publish(array)
        if state != self._state:
            self._node.get_logger().info(message.message)
        self._log_faults(status, now)
        self._state, self._published_at = state, now

    def flush(self) -> None:
        """Before the process ends, so that the last word arrives."""
        for publisher in (self._localized, self._status):
            publisher.wait_for_all_acked(Duration(nanoseconds=300_000_000))

    def _message(self, status: Status) -> DiagnosticStatus:
        faults = {fault.name: fault.message for fault in status.faults}
        values = {
            "state": status.state.value,
            "reason": status.reason,
            "localized": str(status.state.trusted).lower(),
            **self._named,
            **self._figures(),
            "dropped_scans": str(status.dropped),
            "missed_scans": str(status.missed),
            "faults": ",".join(faults),
            **{f"fault.{name}": message for name, message in faults.items()},
        }
        well = DiagnosticStatus.OK if status.state is State.TRACKING and not faults else DiagnosticStatus.WARN
        return DiagnosticStatus(
            level=well if status.state.trusted else DiagnosticStatus.ERROR,
            name=f"{self._node.get_fully_qualified_name()[1:]}: localization",
            message=summary(status),
            hardware_id=self._node.get_namespace(),
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )

    def _log_faults(self, status: Status, now: float) -> None:
        logger = self._node.get_logger()
        for name in self._logged.keys() - {fault.name for fault in status.faults}:
            del self._logged[name]
            logger.info(f"{name} has ended")
        for fault in status.faults:
            if now - self._logged.get(fault.name, -math.inf) > _LOG_AGAIN_SECONDS:
                self._logged[fault.name] = now
                logger.warning(f"{fault.name}: {fault.message}")


def summary(status: Status) -> str:
    return f"{status.state.value}: {status.reason}" if status.reason else status.state.value
