"""Gathers a drive as a localizer tracks it. The scan's own thread only picks keyframes; a worker closes loops."""

from __future__ import annotations

import logging
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.localization.estimate import Estimate
from registration_ros.localization.local_map import Odometer
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.scan import Scan
from registration_ros.localization.tracker import Step
from registration_ros.mapping.closure import Scale
from registration_ros.mapping.graph import Graph
from registration_ros.mapping.keyframes import Keyframe, Submap

_KEYFRAMES = 28  # in a submap
_FIRST_SCANS = 5  # are all kept, so that a vehicle at rest gives a map too
# The most drift per metre: where the scene fixes the pose, where the wheels carry it, and where only momentum does.
_DRIFT, _DRIFT_ON_WHEELS, _DRIFT_COASTING = 0.02, 0.06, 0.5
_BRIDGED_NS = 10**9  # the longest gap over which a new local map is joined to the last
_MOST_WAITING = 8  # submaps


class Tracked(NamedTuple):
    piece: int
    travelled: float
    T_drive_base: np.ndarray


class Mapper:
    """If `live`, it never makes the localizer wait: when the worker falls behind, it leaves loops open instead."""

    def __init__(self, localizer: Localizer, upright: bool = False, live: bool = False) -> None:
        """`upright`: the base's z points up even without odometry."""
        self._localizer, self._upright, self._live = localizer, upright, live
        localizer.observer = self._observe
        self._worker, self._waiting = ThreadPoolExecutor(1), deque[Future[None]]()
        self.tracked = deque[Tracked](maxlen=1000)  # of each trusted scan, for whoever wants the trajectory
        self.pieces = 0  # stretches of the drive between which the pose was lost for good
        self._travelled, self._T_drive_base = 0.0, np.eye(4)
        self._graph: Graph | None = None
        self._largest: Graph | None = None  # of the earlier pieces; the worker's own
        self._odometer: Odometer | None = None
        self._T_drive_map = np.eye(4)
        self._last: Estimate | None = None
        self._keyframes: list[Keyframe] = []
        self._T_drive_key, self._scans = np.eye(4), 0
        self._drift = 0.0

    def snapshot(self) -> Future[Graph | None]:
        """The drive so far or, if it is in pieces, the largest. Mapping may go on meanwhile."""
        return self._worker.submit(self._finished, self._graph, self._keyframes.copy(), self._drift)

    def close(self) -> None:
        self._localizer.observer = None
        for job in self._waiting:
            job.cancel()
        self._worker.shutdown(wait=False)

    def _observe(self, estimate: Estimate, taken: Step, local: Odometer) -> None:
        if estimate.T_map_base is None:
            return
        scan, fit = taken.scan, taken.fit
        if self._graph is None or (local is not self._odometer and self._localizer.prior is None):
            self._change_frame(estimate, scan, local)
        assert self._graph is not None
        cell, T = self._graph.scale.cell, self._T_drive_map @ estimate.T_map_base
        self._last, self._T_drive_base, self._scans = estimate, T, self._scans + 1
        metres, radians = se3.separation(self._T_drive_key, T)
        step = metres + 10 * cell * radians
        self.tracked.append(Tracked(self.pieces, self._travelled + step, T))
        if self._scans > _FIRST_SCANS and metres + 30 * cell * radians < 3 * cell:
            return
        rate = _DRIFT if not fit.weak else _DRIFT_COASTING if scan.T_odom_base is None else _DRIFT_ON_WHEELS
        self._travelled, self._drift, self._T_drive_key = self._travelled + step, self._drift + rate * step, T
        self._keyframes.append(Keyframe.of(scan, T, fit.velocity, self._travelled, cell))
        if len(self._keyframes) == _KEYFRAMES:
            self._end_submap(self._graph)

    def _change_frame(self, estimate: Estimate, scan: Scan, local: Odometer) -> None:
        """An initial pose, a reset or a clock jump makes the localizer begin a new local map."""
        assert estimate.T_map_base is not None
        last, self._odometer = self._last, local
        if last is not None and 0 < estimate.stamp_ns - last.stamp_ns < _BRIDGED_NS:
            T, wheels = self._T_drive_base, last.T_odom_base is not None and estimate.T_odom_base is not None
            if wheels:
                T = T @ se3.invert(last.T_odom_base) @ estimate.T_odom_base  # type: ignore[arg-type]
            elif last.twist is not None:
                T = T @ se3.exp(last.twist * (estimate.stamp_ns - last.stamp_ns) * 1e-9)
            self._T_drive_map = T @ se3.invert(estimate.T_map_base)
            return
        if self._graph is not None:
            self._end_submap(self._graph)
            self._worker.submit(self._set_aside, self._graph)
        self.pieces += 1
        scale = Scale(local.map.surface.size, scan.flat, self._upright or scan.T_odom_base is not None)
        self._graph = Graph(scale, self._localizer.prior is None, self.pieces)
        self._T_drive_map, self._T_drive_key, self._scans = np.eye(4), estimate.T_map_base, 0

    def _end_submap(self, graph: Graph) -> None:
        while self._waiting and (self._waiting[0].done() or (len(self._waiting) >= _MOST_WAITING and not self._live)):
            if error := self._waiting.popleft().exception():
                if not self._live:
                    raise error
                logging.getLogger("registration_ros").warning("a stretch is missing from the map: %r", error)
        if self._keyframes:
            closing = len(self._waiting) < _MOST_WAITING
            self._waiting.append(self._worker.submit(_extend, graph, self._keyframes, self._drift, closing))
        self._keyframes, self._drift = [], 0.0

    def _set_aside(self, graph: Graph) -> None:
        self._largest = _larger(self._largest, graph)

    def _finished(self, graph: Graph | None, keyframes: list[Keyframe], drift: float) -> Graph | None:
        graph = graph and graph.copy()
        if graph and keyframes:
            _extend(graph, keyframes, drift, True)
        return _larger(self._largest, graph)


def _extend(graph: Graph, keyframes: list[Keyframe], drift: float, closing: bool) -> None:
    graph.add(Submap(keyframes), drift, closing)


def _larger(first: Graph | None, second: Graph | None) -> Graph | None:
    return max(filter(None, (first, second)), key=lambda graph: len(graph.keyframes), default=None)
