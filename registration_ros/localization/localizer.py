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
from registration_ros.fitting.plane_model import RANGE
from registration_ros.fitting.surface_icp import mean_range
from registration_ros.geometry import se3
from registration_ros.localization.belief import CLICK, Belief, Hint, is_same_place
from registration_ros.localization.calibration import Calibration
from registration_ros.localization.estimate import Estimate, State, Status
from registration_ros.localization.faults import Faults
from registration_ros.localization.follower import PATIENCE, PATIENCE_SCANS, STEEPEST_TILT, Follower, shifted
from registration_ros.localization.hints import Hints
from registration_ros.localization.intake import ClockJump, Intake, Skipped
from registration_ros.localization.local_map import DENSE, Odometer, local_resolution
from registration_ros.localization.messages import Cloud, Imu, Transform
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.scan import Scan, Sweep, prepare
from registration_ros.localization.search import Search
from registration_ros.localization.tracker import Step, Tracker

_FEWEST_POINTS = 20
_COVER = 20  # cells from the sensor
_BLIND = "the sensor sees next to nothing; uncover it, or check the ranges, exclusion_boxes and map_resolution"

Observer = Callable[[Estimate, Step, Odometer], None]


class Localizer:
    """Not thread-safe. Searches run in line, or on `executor` while scans go on."""

    def __init__(
        self,
        settings: Settings,
        prior: PriorMap | None,
        executor: Executor | None = None,
        self_calibrating: bool = True,
    ) -> None:
        """Unless `self_calibrating`, mounts and stamps are taken as they come."""
        self.settings, self._executor, self._self_calibrating = settings, executor, self_calibrating
        self.T_map_odom: np.ndarray | None = None  # the last trusted correction, unless it is believed wrong
        self.searches, self.search_seconds = 0, deque[float](maxlen=10_000)
        # Is shown each estimate, trusted or not, with its step through a local map. A new odometer has a new frame.
        self.observer: Observer | None = None
        self._faults = Faults()
        self._calibration = Calibration(self._faults)
        self._intake = Intake(settings, self._faults, self._calibration)
        self.frames = self._intake.frames
        self._follower = Follower(settings, prior, self._submit)
        self._next: Follower | None = None  # in a new map, until the pose is found there
        self._hints = Hints()
        self._state, self._reason = State.WAITING, "for the first scan"
        self._last_ns = self._before_ns = self._dropped = self._poseless = 0
        self._spent_searching = 0.0
        if settings.initial_pose:
            T = se3.from_xyz_rpy(settings.initial_pose)
            self._hints.is_new(T, 0, False)
            self._hints.keep(Hint(T, CLICK, has_height=bool(T[2, 3])))

    @property
    def prior(self) -> PriorMap | None:
        """The map that poses are in."""
        return self._follower.prior

    @property
    def points_wanted(self) -> int:
        """How many points of the next cloud are worth decoding."""
        return max(2 * self.settings.max_points, DENSE * self._is_dense)

    @property
    def _is_dense(self) -> bool:
        follower = self._follower
        return bool(follower.tracker is None or follower.odometer or self._next or self.observer)

    @property
    def holding(self) -> bool:
        """A scan waits for its transforms, so `poll` is worth calling when one comes."""
        return self._intake.holding

    @property
    def status(self) -> Status:
        relocalizer = self._follower.relocalizer
        places = relocalizer.hypotheses if relocalizer and self._state is State.AMBIGUOUS else ()
        places = tuple(place._replace(T_map_base=self._in_map(place.T_map_base)) for place in places)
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

    def add_imu(self, imu: Imu) -> None:
        try:
            self._intake.inertial.add(imu)
        except InputError as error:
            self._faults.note("bad_imu", f"ignored an IMU message: {error}")

    def add_cloud(self, cloud: Cloud, source: str = "") -> None:
        self._intake.add(cloud, source)

    def add_bad_cloud(self, stamp_ns: int, reason: str, source: str = "") -> None:
        self._intake.excuse(source)
        self._intake.skip(stamp_ns, self._faults.note("bad_cloud", reason))

    def add_dropped_cloud(self, stamp_ns: int, source: str = "") -> None:
        """One that arrived, and that the driver had no time for."""
        self._intake.excuse(source)
        self._dropped += 1

    def poll(self, now_ns: int | None = None) -> list[Estimate]:
        """An estimate for each scan that is ready. `now_ns`, by any steady clock, lets silence be noticed."""
        if now_ns is not None and (silence := self._intake.silence(now_ns)):
            self._state, self._reason = State.WAITING, silence
        return self._work(now_ns, False)

    def flush(self) -> list[Estimate]:
        """The estimates for the scans that still wait, when no more messages will come."""
        return self._work(None, True)

    def set_initial_pose(
        self, T_map_base: np.ndarray, stamp_ns: int | None = None, saved: bool = False, odds: float | None = None
    ) -> None:
        """A hint, which is checked like any other place. `odds` are its log odds, if it is no operator's click."""
        T, tracker = np.array(T_map_base, float), self._follower.tracker
        if not self._hints.is_new(T, self._last_ns, self.prior is not None):
            return
        if tracker is not None and self._state.trusted and self._next is None:
            tracked = self._in_map(tracker.motion.T_map_base)
            tracked[2, 3] *= bool(T[2, 3])
            if is_same_place(T, tracked, tracker.world.surface.size):
                return
        if tracker is not None or self.prior is None:
            self._restart()
        odds = odds if odds is not None else 0.0 if saved else CLICK  # a vehicle may be moved while it is off
        self._keep(Hint(T, odds, has_height=bool(T[2, 3])), stamp_ns)

    def search_again(self) -> None:
        """With no prior map there is nothing to search: a new local map begins, at the trusted pose if there is one."""
        if self.prior is not None:
            self._hints.keep(None)
        elif tracker := self._follower.tracker:
            self._keep(self._last_pose(), tracker.motion.scan.stamp_ns)
        self._hints.forget()
        self._restart()

    def set_map(self, prior: PriorMap | None) -> None:
        """The old map stays in use for as long as it holds the pose and the new one does not. The new one may have
        another frame, so the pose is only a place to look first."""
        tracker = self._follower.tracker
        self._next = Follower(self.settings, prior, self._submit)
        self._next.hint = self._last_pose()
        self._hints.forget()
        if prior is None or tracker is None or not self._state.trusted or prior.flat != tracker.world.surface.flat:
            self._restart(self._next.hint)

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self._intake.configure(settings)
        for follower in filter(None, (self._follower, self._next)):
            follower.configure(settings)

    def _keep(self, hint: Hint | None, stamp_ns: int | None) -> None:
        poses = self._intake.odometry.poses([stamp_ns]) if stamp_ns else None
        self._hints.keep(hint, None if poses is None else poses[0])

    def _enter_next_map(self) -> None:
        assert self._next is not None
        self._follower, self._next, self.T_map_odom = self._next, None, None
        self._faults.clear("map_not_entered")

    def _restart(self, hint: Hint | None = None) -> None:
        """Forget all that was learned of the pose."""
        if self._next is not None:
            self._enter_next_map()
        if self._follower.relocalizer is not None:
            self._follower.relocalizer.cancel()
        self._follower = Follower(self.settings, self.prior, self._submit)
        self._follower.hint = hint
        if self._state is not State.WAITING:
            self._state, self._reason = State.SEARCHING, "starting afresh"

    def _work(self, now_ns: int | None, flush: bool) -> list[Estimate]:
        estimates, started = [], time.perf_counter()
        for item in self._intake.ready(now_ns, flush):
            if isinstance(item, ClockJump):
                self._last_ns = self._before_ns = 0
                self._hints.forget()
                self._restart(Hint(se3.from_xyz_rpy(self.settings.initial_pose or [0] * 6), 0.0))
                continue
            self._faults.count_scan()
            self._spent_searching, prior = 0.0, self.prior
            estimate = self._skip(item) if isinstance(item, Skipped) else self._localize(item)
            finished = time.perf_counter()
            estimates.append(estimate._replace(seconds=finished - started - self._spent_searching))
            started = finished
            if self.prior is not prior:
                estimates = estimates[-1:]
        return estimates

    def _skip(self, skipped: Skipped) -> Estimate:
        self._dropped, self._poseless = self._dropped + 1, self._poseless + 1
        elapsed_ns = skipped.stamp_ns - self._last_ns or self._poseless * self._intake.period_ns  # stamps may freeze
        late = not 0 <= elapsed_ns <= PATIENCE * 1e9
        if (late and self._poseless >= PATIENCE_SCANS) or self._state is State.WAITING:
            self._state, self._reason = State.WAITING, skipped.reason
        return Estimate(skipped.stamp_ns, State.WAITING, f"skipped: {skipped.reason}")

    def _localize(self, sweeps: list[Sweep]) -> Estimate:
        scan, size = self._prepare(sweeps)
        if len(scan.points) < _FEWEST_POINTS or self._is_covered(scan, size):
            return self._skip(Skipped(scan.stamp_ns, self._faults.hold("blind", _BLIND)))
        self._faults.clear("blind")
        periods = (scan.stamp_ns - self._last_ns) / max(self._intake.period_ns, 1) if self._intake.period_ns else 1.0
        self._before_ns, self._last_ns, self._poseless = self._last_ns, scan.stamp_ns, 0
        state = self._follow(scan, periods)
        follower = self._follower
        if state is State.WAITING and follower.doubt:
            estimate = Estimate(scan.stamp_ns, state, f"in doubt: {follower.doubt.reason}")
        else:
            trusted = state is State.TRACKING and follower.tracker
            estimate = self._trusted(trusted) if trusted else self._untrusted(scan, state)
            self._state, self._reason = estimate.state, estimate.reason
        if self.observer is not None and follower.carried and follower.odometer:
            self.observer(estimate, follower.carried, follower.odometer)
        return estimate

    def _is_covered(self, scan: Scan, size: float) -> bool:
        """All that it sees is close by, where a moment ago it saw far."""
        tracker = self._follower.tracker
        if tracker is None or max(scan.points[:_FEWEST_POINTS, RANGE].tolist()) > _COVER * size:
            return False
        return bool(scan.points[:, RANGE].max() < min(_COVER * size, mean_range(tracker.last.scan.points) / 2))

    def _follow(self, scan: Scan, periods: float) -> State:
        follower = self._follower
        follower.keeps_odometer = follower.prior is None or self.observer is not None
        follower.hint = self._hints.take(scan, self._calibration.T_base_turned) or follower.hint
        watched = follower.tracker or (follower.odometer and follower.odometer.tracker)
        before = watched and watched.last
        state = follower.step(scan, periods)
        if watched and before and watched.last is not before:
            if before.scan.stamp_ns == self._before_ns and not watched.last.fit.weak:
                self._intake.inertial.check(watched.last.motion[3:], (scan.stamp_ns - self._before_ns) / 1e9)
            if self._self_calibrating:
                self._calibration.observe(before.scan, watched)
            self._intake.moving = math.hypot(*watched.last.motion.tolist()) > watched.world.surface.size / 2
        if follower.refuted:
            self.T_map_odom = None
        if self._next is not None:
            entered = self._next.step(scan, periods)
            if entered is State.TRACKING or follower.tracker is None:
                self._enter_next_map()
                return entered
            if self._next.relocalizer and self._next.relocalizer.belief:
                self._faults.hold(
                    "map_not_entered", "the pose is not found in the new map yet; the old one stays in use"
                )
        return state

    def _prepare(self, sweeps: list[Sweep]) -> tuple[Scan, float]:
        """The scan, and the cell size of the map that it is for."""
        follower, settings, flat = self._follower, self.settings, all(sweep.cloud.flat for sweep in sweeps)
        if world := follower.world:
            size, flat = world.surface.size, world.surface.flat
        else:
            size = local_resolution(np.linalg.norm(sweeps[0].cloud.points[:, :3], axis=1), flat, settings)
        most = self.points_wanted if self._is_dense else settings.max_points
        source = self._intake.odometry.source + self._calibration.changes
        turns, turned = self._intake.inertial.attitudes(sweeps[0].stamps_ns) or (None, None)
        scan = prepare(sweeps, settings, size, flat, most, self._is_dense, source, turns)
        return scan if turns is None else scan._replace(turned=turned, up=self._intake.inertial.up), size

    def _last_pose(self) -> Hint | None:
        tracker = self._follower.tracker
        return Hint(self._in_map(tracker.motion.T_map_base), 0.0) if tracker else None

    def _submit(self, search: Search) -> Future[tuple[Belief, float]]:
        if self._executor is not None:
            future = self._executor.submit(search.run)
        else:
            future, result = Future[tuple[Belief, float]](), search.run()
            future.set_result(result)
            self._spent_searching += result[1]
        future.add_done_callback(self._count_search)
        return future

    def _count_search(self, future: Future[tuple[Belief, float]]) -> None:
        with contextlib.suppress(Exception):  # cancelled; a failure is raised where the result is taken
            self.search_seconds.append(future.result()[1])
            self.searches += 1

    def _untrusted(self, scan: Scan, state: State) -> Estimate:
        follower = self._follower
        belief = follower.relocalizer and follower.relocalizer.belief
        places = belief.places if belief else []
        if state is State.LOST or (follower.lost_because and not places):
            state, reason = State.LOST, follower.lost_because
        elif belief and belief.certain and follower.tilt > STEEPEST_TILT:
            remedy = "mend the sensor's TF, or level the map"
            message = f"the scan fits with the vehicle tilted by {math.degrees(follower.tilt):.0f}°; {remedy}"
            state, reason = State.LOST, self._faults.note("tilted_mount", message)
        elif places:
            what = f"{len(places)} places fit" if len(places) > 1 else "one place fits, but not beyond doubt"
            state, reason = State.AMBIGUOUS, f"{what}; drive on, or give an initial pose"
        elif belief:
            reason = "no place in the map fits; check the map and the sensor's mounting in TF"
        else:
            reason = "looking for the vehicle in the map"
        fitness = places[0].fit.fitness if places else math.nan
        return Estimate(
            scan.stamp_ns + self._calibration.stamp_offset_ns, state, reason, fitness=fitness, points=scan.points
        )

    def _trusted(self, tracker: Tracker) -> Estimate:
        (scan, guess, evidence, *_), twist, follower = tracker.last, tracker.motion.twist, self._follower
        fit, T_odom_base = evidence.fit, scan.T_odom_base
        T_map_base, points = shifted(fit.T_target_source, follower.origin), scan.points
        if T_odom_base is not None:
            self.T_map_odom = se3.compose(T_map_base, se3.invert(T_odom_base))
        if (T_base_turned := self._calibration.T_base_turned) is not None:
            T_turned_base, points, R = se3.invert(T_base_turned), points.copy(), T_base_turned[:3, :3]
            T_map_base, points[:, :3] = T_map_base @ T_turned_base, se3.transform(T_base_turned, points[:, :3])
            T_odom_base, twist = (
                None if T_odom_base is None else T_odom_base @ T_turned_base,
                (twist.reshape(2, 3) @ R.T).ravel(),
            )
        if self._hints.answer(scan.stamp_ns) and follower.overruled:
            metres, radians = se3.separation(follower.overruled.T_map_base, fit.T_target_source)
            miss = f"{metres:.1f} m and {math.degrees(radians):.0f}°"
            self._faults.note("hint_overruled", f"the scans put the vehicle {miss} from the initial pose; check it")
        state, reason = State.TRACKING, ""
        if fit.weak:
            support = guess.source if guess else "odometry"
            state, reason = State.DEGRADED, f"the scene does not fix {', '.join(fit.weak)}; following {support}"
        covariance, deviation = tracker.uncertainty(*self._calibration.doubt(*twist[::5].tolist()))
        pose, figures = (T_map_base, T_odom_base, covariance, twist), (fit.fitness, fit.rmse, fit.iterations, deviation)
        return Estimate(
            scan.stamp_ns + self._calibration.stamp_offset_ns, state, reason, *pose, *figures, math.nan, points
        )

    def _in_map(self, T: np.ndarray) -> np.ndarray:
        """The true base in the map frame, from a tracker's pose."""
        T, T_base_turned = shifted(T, self._follower.origin), self._calibration.T_base_turned
        return T if T_base_turned is None else T @ se3.invert(T_base_turned)
