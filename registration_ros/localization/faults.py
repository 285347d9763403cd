"""The faults that hold now."""

from __future__ import annotations

from registration_ros.localization.estimate import Fault

_LINGER = 30  # scans for which a passing fault stays on show, so that someone can read it


class Faults:
    def __init__(self) -> None:
        self._messages: dict[str, str] = {}
        self._scans_left: dict[str, int] = {}

    def hold(self, name: str, message: str) -> str:
        """Until it is cleared. Returns the message."""
        self._messages[name] = message
        return message

    def note(self, name: str, message: str) -> str:
        """A passing one, which clears itself. Returns the message."""
        self._scans_left[name] = _LINGER
        return self.hold(name, message)

    def clear(self, *names: str) -> None:
        if self._messages:
            for name in names:
                self._messages.pop(name, None)

    def count_scan(self) -> None:
        for name in list(self._scans_left):
            self._scans_left[name] -= 1
            if not self._scans_left[name]:
                del self._scans_left[name]
                self.clear(name)

    def current(self) -> tuple[Fault, ...]:
        return tuple(Fault(*item) for item in self._messages.items())
