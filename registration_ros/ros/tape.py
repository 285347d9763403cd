"""The last seconds of all that went into the localizer, held by reference and bounded in bytes."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.decode import tf_from_bytes
from registration_ros.localization.messages import Transform
from registration_ros.ros.map_loader import LoadedMap

TF, TF_STATIC = "/tf", "/tf_static"
_OVERHEAD = 200  # bytes that Python spends on an entry


class Scanned(NamedTuple):
    """The localizer has answered a scan."""

    stamp_ns: int
    T_map_base: np.ndarray | None
    trusted: bool  # also while one scan gives no pose


class Hinted(NamedTuple):
    T_map_base: np.ndarray
    stamp_ns: int | None
    saved: bool


class SearchedAgain(NamedTuple):
    """It was asked to forget the pose."""


class FellSilent(NamedTuple):
    """It has given up waiting for a scan."""


class EnteredMap(NamedTuple):
    """Poses are now in the map that the localizer was last given."""


class MapUsed(NamedTuple):
    """A LoadedMap less its prior, which must not be kept alive."""

    path: str
    id: str
    hash: str
    grid: Any

    @classmethod
    def of(cls, loaded: LoadedMap) -> MapUsed:
        return cls(loaded.path, loaded.id, loaded.identity, loaded.grid)


class Entry(NamedTuple):
    time_ns: int
    size: int
    topic: str  # empty for all but messages
    content: Any  # a message's bytes or its Cloud; else one of the types above, or new Settings


class Opening(NamedTuple):
    """How things stood before the first entry."""

    settings: Settings
    map: MapUsed
    statics: dict[str, Transform]  # by child
    under_way: bool  # False: the localizer began with the first entry
    next_map: MapUsed | None = None  # given, but not yet entered

    def after(self, event: Any) -> Opening:
        if isinstance(event, Settings):
            return self._replace(settings=event, under_way=True)
        if isinstance(event, MapUsed):
            return self._replace(next_map=event, under_way=True)
        if isinstance(event, EnteredMap) and self.next_map:
            return self._replace(map=self.next_map, next_map=None)
        return self if self.under_way else self._replace(under_way=True)


class Tape:
    """Its time is that of `clock`, except that it never runs back."""

    def __init__(self, clock: Callable[[], int], settings: Settings, used: MapUsed, most_bytes: float) -> None:
        self._clock, self._room = clock, most_bytes
        self._opening = Opening(settings, used, {}, False)
        self._entries = collections.deque[tuple[int, int, str, Any]]()  # plain tuples cost half
        self._last_ns = self._offset_ns = 0

    def now_ns(self) -> int:
        now_ns = self._clock() + self._offset_ns
        if now_ns < self._last_ns:
            self._offset_ns += self._last_ns - now_ns
            return self._last_ns
        if now_ns and not self._last_ns:  # a simulated clock has begun
            self._entries = collections.deque((now_ns, *entry[1:]) for entry in self._entries)
        self._last_ns = now_ns
        return now_ns

    def add(self, topic: str, content: Any, size: int = 0) -> None:
        now_ns = self.now_ns()
        self._entries.append((now_ns, size + _OVERHEAD, topic, content))
        self._room -= size + _OVERHEAD
        while self._room < 0:
            self._drop_oldest()

    def forget_before(self, time_ns: int) -> None:
        while self._entries and self._entries[0][0] < time_ns:
            self._drop_oldest()

    def copy(self) -> tuple[Opening, list[tuple[int, int, str, Any]]]:
        return self._opening._replace(statics=dict(self._opening.statics)), list(self._entries)

    def _drop_oldest(self) -> None:
        _, size, topic, content = self._entries.popleft()
        self._room += size
        if topic == TF_STATIC:
            with contextlib.suppress(InputError):
                self._opening.statics.update((edge.child, edge) for edge in tf_from_bytes(content))
        elif not topic:
            self._opening = self._opening.after(content)
