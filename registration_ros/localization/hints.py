"""Initial poses as they come in: which say something new, and where each puts the vehicle at the next scan."""

from __future__ import annotations

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.localization.belief import Hint
from registration_ros.localization.scan import Scan

_ECHO_NS = 2 * 10**9  # after a pose is found, for which the same hint again is still the same request


class Hints:
    def __init__(self) -> None:
        self._waiting: tuple[Hint, np.ndarray | None] | None = None  # with T_odom_base at its instant
        self._last: np.ndarray | None = None
        self._answered_ns: int | None = None

    def is_new(self, T: np.ndarray, now_ns: int, has_map: bool) -> bool:
        """Nav2 sends the origin when nobody has said anything, and sends its pose again until one comes back."""
        if (
            T.shape != (4, 4)
            or not np.isfinite(T).all()
            or not np.allclose(T[:3, :3] @ T[:3, :3].T, np.eye(3), 0, 1e-3)
        ):
            raise InputError("the initial pose is not a rigid motion; give finite numbers and a unit quaternion")
        if np.allclose(T, np.eye(4)) and (has_map or self._waiting is not None):
            return False
        echo = self._last is not None and np.array_equal(self._last, T)
        if echo and (self._answered_ns is None or now_ns - self._answered_ns < _ECHO_NS):
            return False
        self._last, self._answered_ns = T, None
        return True

    def forget(self) -> None:
        """The last hint will be news again."""
        self._last = None

    def keep(self, hint: Hint | None, T_odom_base: np.ndarray | None = None) -> None:
        self._waiting = hint and (hint, T_odom_base)

    def take(self, scan: Scan, T_base_turned: np.ndarray | None) -> Hint | None:
        if self._waiting is None:
            return None
        (hint, T_odom_then), self._waiting = self._waiting, None
        if T_odom_then is not None and scan.T_odom_base is not None:
            return hint._replace(T_map_base=hint.T_map_base @ se3.invert(T_odom_then) @ scan.T_odom_base)
        return hint if T_base_turned is None else hint._replace(T_map_base=hint.T_map_base @ T_base_turned)

    def answer(self, now_ns: int) -> bool:
        """A pose is trusted. Whether it is the first since the last hint."""
        first = self._last is not None and self._answered_ns is None
        self._answered_ns = now_ns if first else self._answered_ns
        return first
