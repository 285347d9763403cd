"""Messages in, estimates out: the one object that both the node and replay drive."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.fitting.surface_icp import Fit
from registration_ros.geometry import se3
from registration_ros.localization.estimate import Estimate, State, Status
from registration_ros.localization.faults import Faults
from registration_ros.localization.intake import ClockJump, Intake, Skipped
from registration_ros.localization.local_map import LocalMap, local_resolution
from registration_ros.localization.messages import Cloud, Transform
from registration_ros.localization.motion import Motion
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.relocalizer import STEEPEST_TILT, Relocalizer
from registration_ros.localization.scan import Scan, Sweep, prepare
from registration_ros.localization.search import Result, Search
from registration_ros.localization.tracker import Fix, Tracker
from registration_ros.localization.verdict import Hint

_FEWEST_POINTS = 30
_DENSE = 12_000  # points of a cloud, for searching and for building a local map
_BLIND = "the sensor sees next to nothing; uncover it, or check the ranges, exclusion_boxes and map_resolution"
_SKIPS_BORNE = 3  # in a row, before the state says so


class Localizer:
    """Not thread-safe. Searches run in line, or on `executor` while scans go on."""

    def __init__(self, settings: Settings, prior: PriorMap | None, executor: Executor | None = None) -> None:
        self.settings, self._prior, self._executor = settings, prior, executor
        self.T_map_odom: np.ndarray | None = None  # the last trusted correction
        self.searches, self.search_seconds = 0, deque[float](maxlen=10_000)
        self.observer: Callable[[Estimate, Scan, Fit], None] | None = None  # is shown each trusted scan, densely
        self._faults = Faults()
        self._intake = Intake(settings, self._faults)
        self.frames = self._intake.frames
        self._origin = np.zeros(3) if prior is None else prior.origin
        self.local_map: LocalMap | None = None
        self._tracker: Tracker | None = None  # while the pose is trusted
        self._relocalizer: Relocalizer | None = None
        self._hint: tuple[Hint, np.ndarray | None] | None = None  # with T_odom_base at its instant
        self._state, self._reason, self._lost_because = State.WAITING, "for the first scan", ""
        self._lost_motion: Motion | None = None
        self._last_ns: int | None = None
        self._dropped = self._skips = 0
        self._spent_searching = 0.0
        if settings.initial_pose:
            self._restart(Hint(se3.from_xyz_rpy(settings.initial_pose), True))

    @property
    def points_wanted(self) -> int:
        """How many points of the next cloud are worth decoding."""
        return max(2 * self.settings.max_points, _DENSE if self._tracker is None or self._builds_map else 0)

    @property
    def _builds_map(self) -> bool:
        return self._prior is None or self.observer is not None

    @property
    def holding(self) -> bool:
        """A scan waits for its transforms, so `poll` is worth calling when one comes."""
        return self._intake.holding

    @property
    def status(self) -> Status:
        places = self._relocalizer.hypotheses if self._relocalizer and self._state is State.AMBIGUOUS else ()
        places = tuple(place._replace(T_map_base=self._shifted(place.T_map_base, 1)) for place in places)
        return Status(self._state, self._reason, self._faults.current(), places, self._dropped, self._intake.missed)

    def add_transform(self, transform: Transform, static: bool = False) -> None:
        try:
            self.frames.add(transform, static)
        except InputError as error:
            self._faults.note("bad_transform", f"ignored {transform.parent} -> {transform.child}: {error}")

    def add_odometry(self, pose: Transform) -> None:
        try:
            self._intake.odometry.add(pose)
        except InputError as error:
            self._faults.note("bad_transform", f"ignored an odometry message: {error}")

    def add_cloud(self, cloud: Cloud, source: str = "") -> None:
        self._intake.add(cloud, source)

    def add_bad_cloud(self, stamp_ns: int, reason: str, source: str = "") -> None:
        self._intake.excuse(source)
        self._intake.skip(stamp_ns, self._faults.note("bad_cloud", reason))

    def add_dropped_cloud(self, stamp_ns: int, source: str = "") -> None:
        """One that arrived, and that the driver had no time for."""
        self._intake.keep_time(stamp_ns, source)
        self._dropped += 1

    def poll(self, now_ns: int | None = None) -> list[Estimate]:
        """An estimate for each scan that is ready. `now_ns`, by any steady clock, lets silence be noticed."""
        if now_ns is not None and (silence := self._intake.silence(now_ns)):
            self._state, self._reason = State.WAITING, silence
        return self._work(now_ns, False)

    def flush(self) -> list[Estimate]:
        """The estimates for the scans that still wait, when no more messages will come."""
        return self._work(None, True)

    def set_initial_pose(self, T_map_base: np.ndarray, stamp_ns: int | None = None, saved: bool = False) -> None:
        """Start afresh from a hint, which is checked like any other place."""
        T = np.array(T_map_base, float)
        if (
            T.shape != (4, 4)
            or not np.isfinite(T).all()
            or not np.allclose(T[:3, :3] @ T[:3, :3].T, np.eye(3), 0, 1e-3)
        ):
            raise InputError("the initial pose is not a rigid motion; give finite numbers and a unit quaternion")
        # Nav2 sends the origin when nobody has said anything, and a vehicle may be moved while it is off.
        poses = self._intake.odometry.poses([stamp_ns]) if stamp_ns else None
        self._restart(Hint(T, not saved and not np.allclose(T, np.eye(4))), None if poses is None else poses[0])

    def search_again(self) -> None:
        """With no prior map there is nothing to search: a new local map begins, at the trusted pose if there is one."""
        goes_on = self._tracker if self._prior is None else None
        self._restart(*self._last_pose(goes_on.motion, False) if goes_on else (None, None))

    def set_map(self, prior: PriorMap | None) -> None:
        """The new map may have another frame, so the pose is only a place to look first."""
        hint, T_odom_base = self._last_pose(self._tracker.motion, False) if self._tracker else (None, None)
        self._prior, self._origin, self.T_map_odom = prior, np.zeros(3) if prior is None else prior.origin, None
        self._restart(hint, T_odom_base)

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self._intake.configure(settings)
        for part in (self._tracker, self._relocalizer):
            if part is not None:
                part.settings = settings

    def _restart(self, hint: Hint | None, T_odom_base: np.ndarray | None = None) -> None:
        """Forget all that was learned. The hint is in the map frame."""
        if self._relocalizer is not None:
            self._relocalizer.cancel()
        self._tracker = self._relocalizer = self.local_map = self._lost_motion = None
        self._hint, self._lost_because = hint and (hint, T_odom_base), ""
        if self._state is not State.WAITING:
            self._state, self._reason = State.SEARCHING, "starting afresh"

    def _work(self, now_ns: int | None, flush: bool) -> list[Estimate]:
        estimates, started = [], time.perf_counter()
        for item in self._intake.ready(now_ns, flush):
            if isinstance(item, ClockJump):
                self._last_ns = None
                self._restart(Hint(se3.from_xyz_rpy(self.settings.initial_pose or [0] * 6), False))
                continue
            self._faults.count_scan()
            self._spent_searching = 0.0
            estimate = self._skip(item) if isinstance(item, Skipped) else self._localize(item)
            finished = time.perf_counter()
            estimates.append(estimate._replace(seconds=finished - started - self._spent_searching))
            started = finished
        return estimates

    def _skip(self, skipped: Skipped) -> Estimate:
        self._dropped, self._skips = self._dropped + 1, self._skips + 1
        if self._skips >= _SKIPS_BORNE or self._state is State.WAITING:
            self._state, self._reason = State.WAITING, skipped.reason
        return Estimate(skipped.stamp_ns, State.WAITING, f"skipped: {skipped.reason}")

    def _localize(self, sweeps: list[Sweep]) -> Estimate:
        scan, size, flat = self._prepare(sweeps)
        if self._tracker and self.local_map and self.local_map.is_fragment_beside(scan):
            self._restart(*self._last_pose(self._tracker.motion, False))
            scan, size, flat = self._prepare(sweeps)
        after_gap = self._last_ns is not None and scan.stamp_ns - self._last_ns > 1.5 * self._intake.period_ns
        tracker, begins = self._tracker, self._prior is None and self.local_map is None
        if (
            len(scan.points) < _FEWEST_POINTS
            or (tracker is not None and tracker.step(scan, after_gap) is None)
            or (begins and not self._begin_local_map(scan, size, flat))
        ):
            return self._skip(Skipped(scan.stamp_ns, self._faults.hold("blind", _BLIND)))
        self._faults.clear("blind")
        self._skips, self._last_ns = 0, scan.stamp_ns

        if tracker is not None and (reason := tracker.fix.objection or tracker.doubt):
            self._lose(tracker, reason)
            if self._prior is not None:  # a local map is searched at once, since it cannot grow meanwhile
                return self._report(Estimate(scan.stamp_ns, State.LOST, reason, fitness=tracker.fix.fit.fitness))
        if self._tracker is None:
            relocalizer = self._relocalizer = self._relocalizer or self._new_relocalizer(scan)
            self._tracker = relocalizer.step(scan, after_gap)
            if self._tracker is None:
                return self._report(self._untrusted(scan, relocalizer))
            self._relocalizer, self._lost_because = None, ""
            if self._lost_motion is not None:
                self._tracker.motion.inherit(self._lost_motion)
        if self.local_map is not None and not begins:
            self.local_map.add(scan, self._tracker.motion.T_map_base, self._tracker.fix.fit.velocity)
            self._tracker.grow(self.local_map.surface)
        estimate = self._trusted(scan, self._tracker.fix)
        if self.observer is not None:
            self.observer(estimate, scan, self._tracker.fix.fit)
        return self._report(estimate)

    def _prepare(self, sweeps: list[Sweep]) -> tuple[Scan, float, bool]:
        """The scan, and the cell size and flatness of the map that it is for."""
        world, settings = self._prior or self.local_map, self.settings
        size = world.surface.size if world else local_resolution(sweeps[0].cloud, settings)
        flat = world.surface.flat if world else all(sweep.cloud.flat for sweep in sweeps)
        most = settings.max_points if self._tracker and self._prior else self.points_wanted
        return prepare(sweeps, settings, size, flat, most, self._builds_map, self._intake.odometry.source), size, flat

    def _begin_local_map(self, scan: Scan, size: float, flat: bool) -> bool:
        hint, local_map = self._hint_at(scan), LocalMap(size, flat)
        T = np.eye(4) if hint is None else hint.T_map_base.copy()
        self._origin, T[:3, 3] = T[:3, 3].copy(), 0
        local_map.add(scan, T, np.zeros(6))
        if len(local_map.surface) >= _FEWEST_POINTS:
            self.local_map, self._hint = local_map, None
            self._tracker = Tracker(local_map.surface, self.settings, scan, T, 1e10 * np.eye(6))
        return self.local_map is not None

    def _last_pose(self, motion: Motion, vouched: bool) -> tuple[Hint, np.ndarray | None]:
        return Hint(self._shifted(motion.T_map_base, 1), vouched), motion.scan.T_odom_base

    def _hint_at(self, scan: Scan) -> Hint | None:
        if self._hint is None:
            return None
        hint, T_odom_then = self._hint
        if T_odom_then is None or scan.T_odom_base is None:
            return hint
        return hint._replace(T_map_base=hint.T_map_base @ se3.invert(T_odom_then) @ scan.T_odom_base)

    def _lose(self, tracker: Tracker, reason: str) -> None:
        motion, self._tracker, self._lost_because = tracker.motion, None, reason
        if np.isfinite(motion.T_map_base).all() and np.isfinite(motion.covariance).all():
            self._hint, self._lost_motion = self._last_pose(motion, not tracker.fix.objection), motion

    def _new_relocalizer(self, scan: Scan) -> Relocalizer:
        hint, self._hint = self._hint_at(scan), None
        hint = hint and hint._replace(T_map_base=self._shifted(hint.T_map_base, -1))
        prior = self._prior
        if prior is None:
            assert self.local_map is not None
            prior = PriorMap(self.local_map.surface, self._origin)
        return Relocalizer(prior, self.settings, self._submit, hint)

    def _submit(self, search: Search) -> Future[Result]:
        if self._executor is not None:
            future = self._executor.submit(search.run)
        else:
            future, result = Future[Result](), search.run()
            future.set_result(result)
            self._spent_searching += result.seconds
        future.add_done_callback(self._count_search)
        return future

    def _count_search(self, future: Future[Result]) -> None:
        with contextlib.suppress(Exception):  # cancelled; a failure is raised where the result is taken
            self.search_seconds.append(future.result().seconds)
            self.searches += 1

    def _untrusted(self, scan: Scan, relocalizer: Relocalizer) -> Estimate:
        places = len(relocalizer.hypotheses)
        if relocalizer.tilt > STEEPEST_TILT:
            remedy = "mend the sensor's TF, or level the map"
            message = f"the scan fits with the vehicle tilted by {math.degrees(relocalizer.tilt):.0f}°; {remedy}"
            state, reason = State.LOST, self._faults.note("tilted_mount", message)
        elif places:
            what = f"{places} places fit" if places > 1 else "one place fits, but not beyond doubt"
            state, reason = State.AMBIGUOUS, f"{what}; drive on, or give an initial pose"
        elif self._lost_because:
            state, reason = State.LOST, self._lost_because
        elif relocalizer.searched:
            state, reason = State.SEARCHING, "no place in the map fits; check the map and the sensor's mounting in TF"
        else:
            state, reason = State.SEARCHING, "looking for the vehicle in the map"
        return Estimate(scan.stamp_ns, state, reason, fitness=relocalizer.fitness, points=scan.points)

    def _trusted(self, scan: Scan, fix: Fix) -> Estimate:
        fit, T_map_base = fix.fit, self._shifted(fix.fit.T_target_source, 1)
        if scan.T_odom_base is not None:
            self.T_map_odom = se3.compose(T_map_base, se3.invert(scan.T_odom_base))
        state, reason = State.TRACKING, ""
        if fit.weak:
            support = "momentum" if scan.T_odom_base is None else "odometry"
            state, reason = State.DEGRADED, f"the scene does not fix {', '.join(fit.weak)}; following {support}"
        evidence = fit.fitness, fit.rmse, fit.iterations, fix.deviation
        pose = T_map_base, scan.T_odom_base, fix.covariance, fix.twist
        return Estimate(scan.stamp_ns, state, reason, *pose, *evidence, math.nan, scan.points)

    def _report(self, estimate: Estimate) -> Estimate:
        self._state, self._reason = estimate.state, estimate.reason
        return estimate

    def _shifted(self, T: np.ndarray, sign: int) -> np.ndarray:
        """From the origin that the map is held about to the map frame (1), or back (-1)."""
        T = T.copy()
        T[:3, 3] += sign * self._origin
        return T
