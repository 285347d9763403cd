"""From lost to found: gathers a trail, sends searches off, and follows the leading place until it is certain."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.localization.estimate import Hypothesis
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.scan import Scan
from registration_ros.localization.search import Result, Search
from registration_ros.localization.tracker import Tracker
from registration_ros.localization.trail import Trail
from registration_ros.localization.verdict import Hint

STEEPEST_TILT = math.radians(20)  # more than any ramp
_PAUSE_NS, _LONGEST_PAUSE_NS = 200_000_000, 10**9  # between searches; it grows with each that fails
_PAUSE_GROWTH_WITH_LEADER_NS = 25_000_000  # one more view may settle it
_MOST_BACKLOG = 200
_HINT_LIFE = 20.0  # metres, after which the odometry has spoiled it


class _Pending(NamedTuple):
    future: Future[Result]
    T_trail_base: np.ndarray
    scans: deque[tuple[Scan, bool]]  # the one that was searched for and all since, each with whether a gap came before


class Relocalizer:
    def __init__(
        self, prior: PriorMap, settings: Settings, submit: Callable[[Search], Future[Result]], hint: Hint | None
    ) -> None:
        """The hint is for the instant of the first scan."""
        self.settings, self._prior, self._submit = settings, prior, submit
        self.searched = self._wary = False
        self._hint = hint  # like the places below, in the trail's frame, so that it moves with the vehicle
        self._places: list[tuple[np.ndarray, float]] = []  # T_map_trail and fitness
        self._trail = Trail(prior.surface.size)
        self._leader: Tracker | None = None
        self._last: Scan | None = None
        self._pending: _Pending | None = None
        self._pause_ns = self._due_ns = 0

    @property
    def hypotheses(self) -> tuple[Hypothesis, ...]:
        return tuple(Hypothesis(T @ self._trail.T_trail_base, fitness) for T, fitness in self._places)

    @property
    def fitness(self) -> float:
        return self._leader.fix.fit.fitness if self._leader else np.nan

    @property
    def tilt(self) -> float:
        """Between the leader's up and the odometry's. A sensor that TF has the wrong way up still fits the map."""
        motion = self._leader.motion if self._leader else None
        if motion is None or motion.scan.T_odom_base is None:
            return 0.0
        return math.acos(min(max(motion.T_map_base[2, :3] @ motion.scan.T_odom_base[2, :3], -1), 1))

    def step(self, scan: Scan, after_gap: bool) -> Tracker | None:
        """A tracker that stands at this scan, once the place is certain."""
        self._follow(scan, after_gap)
        if self._pending is not None:
            self._pending.scans.append((scan, after_gap))
        elif scan.stamp_ns >= self._due_ns:
            backlog = deque([(scan, after_gap)], _MOST_BACKLOG)
            self._pending = _Pending(self._submit(self._search(scan)), self._trail.T_trail_base, backlog)
            growth_ns = _PAUSE_GROWTH_WITH_LEADER_NS if self._leader else _PAUSE_NS
            self._pause_ns = min(self._pause_ns + growth_ns, _LONGEST_PAUSE_NS)
        if self._pending is None or not self._pending.future.done():
            return None
        pending, self._pending = self._pending, None
        self.searched, self._due_ns = True, scan.stamp_ns + self._pause_ns
        return self._conclude(pending)

    def cancel(self) -> None:
        if self._pending is not None:
            self._pending.future.cancel()
        self._pending = None

    def _follow(self, scan: Scan, after_gap: bool) -> None:
        last, self._last, leader = self._last, scan, self._leader
        if leader is not None:
            T_base_map = se3.invert(leader.motion.T_map_base)
            fix = leader.step(scan, after_gap)
            if fix and not fix.objection:
                return self._trail.add(scan, T_base_map @ fix.fit.T_target_source, fix.fit.velocity, True)
            self._start_over()
        step = np.eye(4)
        if last is not None and last.T_odom_base is not None and scan.T_odom_base is not None:
            step = se3.invert(last.T_odom_base) @ scan.T_odom_base
        if after_gap or scan.T_odom_base is None:
            self._trail.forget()
        self._trail.add(scan, step, np.zeros(6), False)

    def _start_over(self) -> None:
        """The vehicle may have been moved, so nothing from before counts."""
        self.cancel()
        self._trail.forget()
        self._leader, self._places, self._pause_ns, self._due_ns = None, [], 0, 0
        self._hint = self._hint and self._hint._replace(vouched=False)

    def _search(self, scan: Scan) -> Search:
        T, hint, region = self._trail.T_trail_base, self._hint, self.settings.search_region
        if hint is not None:
            hint = Hint(hint.T_map_base @ T, hint.vouched) if np.linalg.norm(T[:3, 3]) < _HINT_LIFE else None
        region = tuple(limit - self._prior.origin[k % 2] for k, limit in enumerate(region))
        rivals = tuple(place.T_map_base for place in self.hypotheses)
        planar, level = scan.flat or self._prior.flat, scan.T_odom_base is not None
        return Search(self._prior, self._trail.query(), planar, level, hint, rivals, region, self._wary)

    def _conclude(self, pending: _Pending) -> Tracker | None:
        places, certain, foreign = pending.future.result().verdict
        self._wary |= foreign
        T_base_trail = se3.invert(pending.T_trail_base)
        self._leader, self._places = None, [(one.T_map_base @ T_base_trail, one.fit.fitness) for one in places[:12]]
        if not places or len(pending.scans) == _MOST_BACKLOG:  # a full backlog has lost its first scan
            return None
        first, _ = pending.scans.popleft()
        # The query is a trail that holds this scan too, so what it says of the pose counts for less.
        leader = Tracker(self._prior, self.settings, first, places[0].T_map_base, places[0].fit.information / 25)
        for scan, after_gap in pending.scans:  # the vehicle drove on while the search ran
            fix = leader.step(scan, after_gap)
            if fix is None or fix.objection:
                self._start_over()
                return None
            certain &= not leader.doubt
        self._leader = leader
        return leader if certain and not leader.doubt and self.tilt <= STEEPEST_TILT else None
