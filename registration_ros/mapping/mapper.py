"""Gathers a drive as a localizer follows it. The scan's own thread only picks keyframes; a worker closes loops."""

from __future__ import annotations

import logging
import math
import weakref
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from registration_ros.fitting.plane_model import RANGE
from registration_ros.geometry import se3
from registration_ros.localization.estimate import Estimate
from registration_ros.localization.local_map import Odometer, local_resolution
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.tracker import Step
from registration_ros.mapping.closure import covariance_of
from registration_ros.mapping.graph import DRIFT, Graph
from registration_ros.mapping.keyframes import Bridge, Doubt, Keyframe, Kind, Submap
from registration_ros.mapping.solver import adjoint

_KEYFRAMES = 7  # in a submap
_FIRST_SCANS = 5  # are all kept, so that a vehicle at rest gives a map too
_KEYFRAME_STEP, _KEYFRAME_TURN = 3, 0.15  # cells, radians
_DRIFT_ON_WHEELS, _DRIFT_COASTING = 0.06, 0.5  # the most per metre, along an axis that the scans leave open
_TURN_DRIFT = 0.01  # radians per radian, and per typical range driven
_SIGMAS = 3  # that a limit stands for
_BRIDGED, _COASTED = 60.0, 2.0  # the most seconds over which the wheels, or momentum, say anything
_ACCELERATION = 2.0  # m/s² and rad/s²
_SILENT = 3.0  # seconds with no scan, whose metres do not count as mapped
_SOUGHT = 1.5  # seconds for which a recording's localizer may look for its old local map
_OUTGROWN, _ROOMY = 2.5, 10  # as on leaving a garage: the view wants cells so much longer, for so many keyframes
_MOST_WAITING = 30  # submaps
_NO_DRIFT = Doubt(np.zeros((6, 6)), 0.0, 0.0)


class Tracked(NamedTuple):
    """Where a scan was taken."""

    stamp_ns: int
    submap: int
    travelled: float
    T_odometer_base: np.ndarray
    figures: dict[str, Any]  # of its fit in the local map, by an estimate's names, if the estimate has none


class Drive(NamedTuple):
    """All that was gathered, in every piece."""

    graph: Graph
    waiting: list[Submap]  # that the graph has yet to take
    T_map_odometer: np.ndarray  # of the first odometer

    def whole(self) -> Graph:
        graph = self.graph.copy()
        for submap in self.waiting:
            graph.add(submap)
        return graph


class Mapper:
    """If `live`, it never makes the localizer wait: when the worker falls behind, it leaves loops for later."""

    def __init__(
        self, localizer: Localizer, upright: bool = False, live: bool = False, earlier: Drive | None = None
    ) -> None:
        """`upright`: the base's z points up even without odometry. `earlier` drives are added to."""
        self._localizer, self._upright, self._live = localizer, upright, live
        localizer.observer = self._observe
        self.tracked = deque[Tracked](maxlen=1000)  # of the last scans, for whoever wants the trajectory
        self._worker, self._graph = ThreadPoolExecutor(1), earlier.whole() if earlier else Graph()
        self._settled = self._graph.copy()  # the graph between two submaps, for other threads
        self._waiting = deque[tuple[int, Submap, Future[None]]]()
        self._count, self._T_map_odometer = len(self._graph.submaps), earlier and earlier.T_map_odometer
        self._kinds = weakref.WeakKeyDictionary[Odometer, Kind]()
        self._kind: Kind | None = None
        self._last: Step | None = None
        self._twist, self._T_base_true = np.zeros(6), np.eye(4)
        self._keyframes: list[Keyframe] = []
        self._bridge: Bridge | None = None
        self._drift, self._metres, self._unseen = _NO_DRIFT, 0.0, 0.0
        self._open, self._open_metres = np.zeros(6), 0.0  # since the last keyframe, along the weak axes
        self._scans = self._trusted_ns = self._outgrown = 0
        self._renewed = False

    def snapshot(self) -> Future[Drive | None]:
        """The drive so far. Mapping may go on meanwhile."""
        if not self._live:
            self._catch_up(0)
            self._settled = self._graph.copy()
        graph, future = self._settled, Future[Drive | None]()
        waiting = [submap for number, submap, _ in self._waiting if number >= len(graph.submaps)]
        waiting += [self._submap()] if self._keyframes else []
        future.set_result(None if self._T_map_odometer is None else Drive(graph, waiting, self._T_map_odometer))
        return future

    def close(self) -> None:
        self._localizer.observer = None
        self._worker.shutdown(wait=False, cancel_futures=True)

    def _observe(self, estimate: Estimate, step: Step, odometer: Odometer) -> None:
        scan, T = step.scan, step.fit.T_target_source
        if estimate.T_odom_base is not None and scan.T_odom_base is not None:  # they differ if TF has it turned round
            self._T_base_true = se3.invert(scan.T_odom_base) @ estimate.T_odom_base
        if self._T_map_odometer is None:
            self._T_map_odometer = np.eye(4) if estimate.T_map_base is None else estimate.T_map_base @ se3.invert(T)
        if odometer not in self._kinds or self._kinds[odometer] is not self._kind:
            self._change_odometer(step, odometer)
        elif odometer.map.surface.size != self._kind.cell:  # it took its first scan for a fragment, and began again
            self._kind = self._kinds[odometer] = self._kind._replace(cell=odometer.map.surface.size)
        elif step.fit.weak:
            self._note_weakness(step)
        elif self._last and scan.stamp_ns - self._last.scan.stamp_ns > _SILENT * 1e9:
            self._unseen += math.hypot(*step.motion[:3])
        assert self._kind is not None
        travelled, moved = self._keyframes[-1].travelled if self._keyframes else 0.0, math.inf
        if self._keyframes:
            metres, radians = se3.separation(self._keyframes[-1].T_odometer_base, T)
            travelled += metres + self._kind.cell * radians
            moved = metres / (_KEYFRAME_STEP * self._kind.cell) + radians / _KEYFRAME_TURN / (1 + self._kind.flat)
        self._last, self._twist, self._scans = step, odometer.tracker.motion.twist, self._scans + 1
        if moved >= 1 or self._scans <= _FIRST_SCANS:
            self._add_keyframe(step, travelled, self._kind)
        fit, deviation = step.fit, odometer.tracker.deviation
        figures = {} if estimate.state.trusted else {"fitness": fit.fitness, "rmse": fit.rmse, "deviation": deviation}
        self.tracked.append(Tracked(estimate.stamp_ns, self._count, travelled, T @ self._T_base_true, figures))
        if estimate.state.trusted:
            self._trusted_ns = scan.stamp_ns
        # A recording's poses go to no vehicle, so its localizer may begin anew whenever that serves the map.
        self._renewed = not self._live and (scan.stamp_ns - self._trusted_ns > _SOUGHT * 1e9 or self._outgrown > _ROOMY)
        if self._renewed:
            self._localizer.search_again()

    def _change_odometer(self, step: Step, odometer: Odometer) -> None:
        """After a scan that did not go on from the last ones, a reset or a clock jump."""
        self._end_submap()
        scan, surface = step.scan, odometer.map.surface
        kind = Kind(self._count, surface.size, surface.flat, self._upright or scan.T_odom_base is not None)
        self._kind, self._scans = self._kinds.setdefault(odometer, kind), 0
        self._bridge = self._last and _bridge(self._last, self._twist, step, surface.size)
        if self._bridge and self._last:
            T_before_after = self._bridge.T_before_after @ step.fit.T_target_source
            self._metres = self._unseen = se3.separation(self._last.fit.T_target_source, T_before_after)[0]
        if self._bridge and self._renewed:  # nothing went wrong, so momentum is as good as wheels
            self._bridge = self._bridge._replace(reliable=True)
        self._open, self._open_metres, self._outgrown, self._trusted_ns = np.zeros(6), 0.0, 0, scan.stamp_ns
        if self._kind is not kind:  # it was found again, and only as well as one fit tells
            self._open_metres = surface.size

    def _note_weakness(self, step: Step) -> None:
        if step.guess is not None:
            rate = _DRIFT_ON_WHEELS if step.guess.source == "odometry" else _DRIFT_COASTING
            unfixed = np.minimum(np.abs(step.fit.unfixed.diagonal()), 1)
            self._open += unfixed * step.guess.noise
            self._open_metres += rate * float(np.linalg.norm(step.motion[:3])) * float(unfixed[:3].max())

    def _add_keyframe(self, step: Step, travelled: float, kind: Kind) -> None:
        T, cell = step.fit.T_target_source, kind.cell
        keyframe = Keyframe.of(step.scan, step.fit, travelled, kind)
        metres, radians = se3.separation(self._keyframes[-1].T_odometer_base, T) if self._keyframes else (0.0, 0.0)
        self._metres += metres
        if len(self._keyframes) == _KEYFRAMES:
            self._end_submap()
        own = covariance_of(step.fit, cell, keyframe.lever, cell + self._open_metres) + np.diag(self._open)
        (covariance, far, turned), A = self._drift, adjoint(T)
        self._drift = Doubt(
            covariance + A @ own @ A.T,
            far + DRIFT * metres + _TURN_DRIFT * radians * keyframe.lever / 2 + self._open_metres,
            turned + _TURN_DRIFT * (radians + metres / keyframe.lever) + _SIGMAS * math.sqrt(self._open[3:].max()),
        )
        self._keyframes.append(keyframe)
        wanted = 0.0 if kind.flat else local_resolution(step.scan.points[:, RANGE], False, self._localizer.settings)
        self._outgrown = self._outgrown + 1 if wanted > _OUTGROWN * cell else 0
        self._open, self._open_metres = np.zeros(6), 0.0

    def _submap(self) -> Submap:
        assert self._kind is not None
        return Submap.of(self._kind, self._keyframes, self._drift, self._bridge, self._metres, self._unseen)

    def _end_submap(self) -> None:
        if self._keyframes:
            self._catch_up(_MOST_WAITING)
            submap, closing = self._submap(), len(self._waiting) <= _MOST_WAITING
            self._waiting.append((self._count, submap, self._worker.submit(self._extend, submap, closing)))
            self._count += 1
        self._keyframes, self._drift, self._bridge, self._metres, self._unseen = [], _NO_DRIFT, None, 0.0, 0.0

    def _catch_up(self, most_waiting: int) -> None:
        while self._waiting and (self._waiting[0][2].done() or (len(self._waiting) > most_waiting and not self._live)):
            if error := self._waiting.popleft()[2].exception():
                if not self._live:
                    raise error
                logging.getLogger("registration_ros").warning("a loop may be left open in the map: %r", error)

    def _extend(self, submap: Submap, closing: bool) -> None:
        try:
            self._graph.add(submap, closing)
        finally:
            self._settled = self._graph.copy() if self._live else self._settled


def _bridge(last: Step, twist: np.ndarray, step: Step, cell: float) -> Bridge | None:
    """By the wheels, or else by momentum. Either may be what the scans did not bear out, so both get room."""
    before, after = last.scan, step.scan
    seconds = (after.stamp_ns - before.stamp_ns) / 1e9
    motion, by_wheels = se3.exp(twist * seconds), False
    metres = radians = _ACCELERATION * (seconds**2 / 2 + seconds / 4)
    if before.T_odom_base is not None and after.T_odom_base is not None and abs(seconds) < _BRIDGED:
        rolled = se3.invert(before.T_odom_base) @ after.T_odom_base
        length, turn = se3.separation(np.eye(4), rolled)
        if length < np.linalg.norm(twist[:3]) * abs(seconds) + 2 * metres + cell:  # or else the odometry leapt
            motion, by_wheels = rolled, True
            metres, radians = _DRIFT_ON_WHEELS * length + 2 * cell, _DRIFT_ON_WHEELS * (1 + turn + length / 3)
    if seconds < -_COASTED / 4 or (seconds > _COASTED and not by_wheels):
        return None
    T = last.fit.T_target_source @ motion @ se3.invert(step.fit.T_target_source)
    metres, radians = max(metres, 2 * cell), max(radians, _DRIFT_ON_WHEELS)
    doubt = Doubt(np.diag(np.repeat([metres, radians], 3) / _SIGMAS) ** 2, metres, radians)
    return Bridge(T, doubt, by_wheels)
