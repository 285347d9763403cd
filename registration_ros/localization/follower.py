"""From scan to pose: one tracker in the prior map, an odometer where that map does not serve, and a search in doubt."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.localization.belief import CONTINUITY, Hint
from registration_ros.localization.estimate import State
from registration_ros.localization.local_map import Odometer
from registration_ros.localization.matching import World
from registration_ros.localization.motion import Motion
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.relocalizer import Found, Relocalizer, Submit
from registration_ros.localization.scan import Scan
from registration_ros.localization.tracker import CERTAIN, Step, Tracker

STEEPEST_TILT = math.radians(20)  # more than any ramp
_GAP = "the pose must be confirmed after a gap in the scans"
PATIENCE, PATIENCE_SCANS = 0.5, 3  # seconds and scans of doubt, both of which must pass before the state changes
_SURPRISE_WEIGHT = 1.5  # real scans surprise far less often than their odds say, so a surprise means more
_UNSEEN = 1.0  # seconds in which a vehicle can be moved
_THIN, _AMPLE = 0.4, 0.5  # shares on the prior map, at which an odometer starts and stops
_HEADING_LEVER = 4.5  # metres ahead, where an error in heading must stay within max_deviation too


class Doubt(NamedTuple):
    since_ns: int
    scans: int
    reason: str


class Follower:
    """The pose is trusted while there is a `tracker`. With no prior map, that is the first odometer's own."""

    def __init__(self, settings: Settings, prior: PriorMap | None, submit: Submit) -> None:
        self.settings, self.prior, self._submit = settings, prior, submit
        self.origin = np.zeros(3) if prior is None else prior.origin
        self.tracker: Tracker | None = None
        self.odometer: Odometer | None = None
        self.relocalizer: Relocalizer | None = None
        self.carried: Step | None = None  # the odometer's step for the last scan
        self.doubt: Doubt | None = None
        self.lost_because, self.refuted = "", False  # whether the last trusted pose is believed wrong
        self.keeps_odometer = prior is None
        self.hint: Hint | None = None  # for the next scan, in the map frame
        self._moving: Motion | None = None  # of the last odometer
        self._last_ns, self._surprise = 0, 0.0  # of the last scan; its surprise to the tracker
        self.tilt = 0.0  # of the last place that was found
        self.overruled: Hint | None = None  # by the last place that was found
        self._home: Odometer | None = None  # with no prior map: the odometer whose frame is the map's

    @property
    def world(self) -> World | None:
        """The map that poses are in."""
        return self._home.map if self._home else self.prior

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        for tracker in filter(None, (self.tracker, self.odometer.tracker if self.odometer else None)):
            tracker.settings = settings

    def step(self, scan: Scan, periods: float) -> State:
        """`waiting` for a scan in doubt, and otherwise whether the pose is `tracking`, just `lost`, or sought."""
        unseen = periods > PATIENCE_SCANS and scan.stamp_ns - self._last_ns > _UNSEEN * 1e9
        self._last_ns = scan.stamp_ns
        self._carry(scan, periods)
        if self.tracker is not None:
            if self._track(self.tracker, scan, periods, unseen and self.prior is not None):
                return State.TRACKING
        elif self.prior is None and self._home is None:
            return self._begin(scan)
        return self._search(scan, unseen)

    def _carry(self, scan: Scan, periods: float) -> None:
        """A scan that does not go on from the last ones begins a new odometer."""
        self.carried = None
        if self.odometer is not None and self.odometer is not self._home:
            self.carried = self.odometer.step(scan, periods)
            if self.carried.surprise >= CERTAIN:
                self._moving, self.odometer, self.carried = self.odometer.tracker.motion, None, None

    def _odometer_step(self, scan: Scan) -> Step:
        if self.carried is None:
            flat = bool(self.world and self.world.surface.flat)
            moving = self.tracker.motion if self.tracker else self._moving
            self.odometer = Odometer(self.settings, scan, np.eye(4), flat, moving)
            self.carried = self.odometer.tracker.last
        return self.carried

    def _begin(self, scan: Scan) -> State:
        T = np.eye(4) if self.hint is None else self.hint.T_map_base.copy()
        self.origin, T[:3, 3], self.hint = T[:3, 3].copy(), 0, None
        self.odometer = self._home = Odometer(self.settings, scan, T, False)
        self.tracker, self.carried = self._home.tracker, self._home.tracker.last
        return State.TRACKING

    def _track(self, tracker: Tracker, scan: Scan, periods: float, unseen: bool) -> bool:
        if self._home is not None:
            step, tracker = self._home.step(scan, periods), self._home.tracker
        else:
            step = tracker.step(scan, periods, self.carried if self._surprise < CERTAIN else None)
        self._surprise = step.surprise
        reason = "the scene changed from one scan to the next" if step.surprise >= CERTAIN else self._too_vague(tracker)
        if unseen or (self.doubt and self.doubt.reason == _GAP):
            reason = reason or _GAP
        if not reason:
            self._trust(tracker, scan)
            return True
        if self.doubt is None:
            self._seek(step, CONTINUITY - _SURPRISE_WEIGHT * step.surprise - CERTAIN * unseen, tracker.deviation)
            self.doubt = Doubt(scan.stamp_ns, 0, reason)
        self.doubt = self.doubt._replace(scans=self.doubt.scans + 1)
        return False

    def _too_vague(self, tracker: Tracker) -> str:
        covariance, deviation, limit = tracker.motion.covariance, tracker.deviation, self.settings.max_deviation
        if not deviation <= limit:
            return f"too long without a fix: the position may be {deviation:.2f} m off"
        if 2 * math.sqrt(covariance[5, 5]) > limit / _HEADING_LEVER:
            return f"too long without a fix: the heading may be {2 * math.sqrt(covariance[5, 5]):.2f} rad off"
        return ""

    def _trust(self, tracker: Tracker, scan: Scan) -> None:
        if self.relocalizer is not None:
            self.relocalizer.cancel()
        self._surprise = 0.0
        self.tracker, self.relocalizer, self.doubt, self.lost_because, self.refuted = tracker, None, None, "", False
        share, motion = tracker.last.evidence.cover, tracker.motion
        if scan.T_odom_base is None:  # momentum is a poor guide where the map fixes the pose only roughly
            vague = motion.covariance[0, 0] + motion.covariance[1, 1] > (self.settings.max_deviation / CERTAIN) ** 2
            share *= bool(motion.twist_seconds) and not vague
        if self._home is not None:
            self.odometer, self.carried = self._home, tracker.last
        elif self.keeps_odometer or share < _THIN:
            self._odometer_step(scan)
        elif share > _AMPLE:
            self.odometer = self.carried = None

    def _seek(self, step: Step, odds: float, deviation: float) -> None:
        """Begin to search, with the tracked pose as a hint. With no prior map, the local one is searched."""
        prior = self.prior
        if self._home is not None:
            prior = PriorMap(self._home.map.surface.only(np.arange(len(self._home.map.surface))), self.origin)
            prior.walls, self.odometer = self._home.map.walls[:-1], None
        assert prior is not None
        self.relocalizer = Relocalizer(prior, self._submit)
        if np.isfinite(step.fit.T_target_source).all():
            spread = 2 * prior.surface.size + (deviation if math.isfinite(deviation) else 0.0)
            self.relocalizer.suggest(Hint(step.fit.T_target_source, max(odds, 0.0), spread))

    def _search(self, scan: Scan, unseen: bool) -> State:
        if self.relocalizer is None:
            assert self.prior is not None
            self.relocalizer = Relocalizer(self.prior, self._submit)
        relocalizer, trusted = self.relocalizer, self.tracker
        if self.hint is not None:
            relocalizer.suggest(self.hint._replace(T_map_base=shifted(self.hint.T_map_base, -self.origin)))
            self.hint = None
        carried = self._odometer_step(scan)
        found, belief = relocalizer.step(carried, self.settings, unseen), relocalizer.belief
        if trusted is not None and self.doubt is not None:
            # A better place ends trust at once, and so do two scans that agree with each other and not at all with
            # the past. Otherwise the scans have a little time to explain themselves.
            moved = self.doubt.scans > 1 and self._surprise > CONTINUITY and carried.guess is not None
            self.refuted = bool(moved or (belief and belief.certain and not belief.hinted))
            late = self.doubt.scans >= PATIENCE_SCANS and scan.stamp_ns - self.doubt.since_ns >= PATIENCE * 1e9
            if (self.refuted or late) and not (found and belief and belief.hinted):
                self.refuted |= self._surprise >= CERTAIN
                self.lost_because, self.tracker, self.doubt = self.doubt.reason, None, None
                return State.LOST
        if found and self._take(found, scan, trusted, relocalizer.hint):
            return State.TRACKING
        return State.WAITING if self.tracker else State.SEARCHING

    def _take(self, found: Found, scan: Scan, earlier: Tracker | None, hint: Hint | None) -> bool:
        assert self.world is not None and self.odometer is not None
        velocity = self.odometer.tracker.last.fit.velocity
        tracker = Tracker(self.world, self.settings, scan, found.T_map_base, found.information, velocity)
        tracker.inherit(self.odometer.tracker, earlier)
        if self._too_vague(tracker) or tracker.tilt > STEEPEST_TILT:
            self.tilt = tracker.tilt
            return False
        if self._home is not None:
            self._home.tracker = tracker
        self.overruled = hint if hint and hint.odds and not hint.covers(found.T_map_base) else None
        self._trust(tracker, scan)
        return True


def shifted(T: np.ndarray, by: np.ndarray) -> np.ndarray:
    T = T.copy()
    T[:3, 3] += by
    return T
