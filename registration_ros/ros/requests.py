"""What an operator can ask of the node, under AMCL's names."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from rclpy.serialization import deserialize_message
from std_srvs.srv import Empty, Trigger

from registration_ros.errors import InputError
from registration_ros.ros.conversions import pose_numbers
from registration_ros.ros.faults import ONCE, Faults
from registration_ros.ros.session import Session
from registration_ros.ros.subscriptions import Following

_AFTER_STAMP = 12  # bytes into a serialized message
_REPEAT_SECONDS = 1.0  # Nav2's simple commander repeats its hint at every tick of /clock
_ORIGIN = (0, 0, 0, 0, 0, 0, 1)  # which it sends unasked
_QUEUE = 100  # so that a click is not overwritten by those repeats


class Requests:
    """`session` gives the one that is running, if any. A hint that comes without one is kept for the next."""

    def __init__(self, node: Node, faults: Faults, amcl_interface: bool, session: Callable[[], Session | None]) -> None:
        self._node, self._faults, self._session = node, faults, session
        self._kept: PoseWithCovarianceStamped | None = None
        self._last = b"", -math.inf  # the last hint that was passed on, and when
        self._serve(Empty, "reinitialize_global_localization", lambda _: self._search_again())
        node.create_service(Trigger, "~/save_incident", self._save_incident)
        if amcl_interface:
            self._serve(Empty, "request_nomotion_update", lambda _: None)  # every scan is fitted, moving or not
            with contextlib.suppress(ImportError):  # without Nav2, nobody has the type to call it with
                from nav2_msgs.srv import SetInitialPose

                self._serve(SetInitialPose, "set_initial_pose", lambda request: self._on_hint(request.pose))
        self.initial_pose = Following(node, faults, PoseWithCovarianceStamped, "initialpose", self._on_bytes, _QUEUE)

    def hand_over(self) -> None:
        """To a session that has just begun."""
        if self._kept:
            self._on_hint(self._kept)

    def _serve(self, kind: Any, name: str, action: Callable[[Any], None]) -> None:
        def answer(request: Any, response: Any) -> Any:
            action(request)
            return response

        self._node.create_service(kind, name, answer)

    def _on_bytes(self, raw: bytes) -> None:
        content, now = raw[_AFTER_STAMP:], time.monotonic()
        if content != self._last[0] or now - self._last[1] > _REPEAT_SECONDS:
            self._last = content, now
            self._on_hint(deserialize_message(raw, PoseWithCovarianceStamped))

    def _on_hint(self, message: PoseWithCovarianceStamped) -> None:
        session, unasked = self._session(), pose_numbers(message.pose.pose) == _ORIGIN
        if not unasked:
            self._faults.clear("bad_initial_pose")
        if session is None:
            self._kept = self._kept if self._kept and unasked else message
            return
        self._kept = None
        try:
            session.set_initial_pose(message)
        except InputError as error:
            self._faults.report("bad_initial_pose", str(error), ONCE)

    def _save_incident(self, request: Any, response: Any) -> Any:
        session = self._session()
        folder = session.recorder.keep() if session else None
        refusal = "incident_megabytes is 0" if session else "the node is not active, or has no map yet"
        response.success, response.message = bool(folder), str(folder or f"nothing is being recorded: {refusal}")
        return response

    def _search_again(self) -> None:
        self._kept, self._last = None, (b"", -math.inf)
        if session := self._session():
            session.search_again()
