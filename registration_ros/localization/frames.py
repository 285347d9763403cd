"""The last seconds of the TF tree."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.se3 import check_xyz_quaternion, compose, exp, invert, log, matrix_of
from registration_ros.jit import kernel
from registration_ros.localization.messages import Transform

JUMP_NS = 10**9  # a message this far behind is not merely late
MOST_FRAMES = 10_000
_KEPT_NS, _MOST_SAMPLES = 10 * 10**9, 20_000
_WIDEST_GAP_NS = 2 * 10**9  # across a longer silence, the path between two samples is anyone's guess


class _Edge:
    def __init__(self, parent: str, static: bool) -> None:
        self.parent, self.static = parent, static
        self.stamps: list[int] = []
        self.poses: list[tuple[float, ...]] = []
        self._behind = 0

    def add(self, stamp_ns: int, pose: tuple[float, ...]) -> None:
        stamps, poses = self.stamps, self.poses
        if len(stamps) > 1 and stamps[-2] < stamp_ns < stamps[-1] - JUMP_NS:  # the last one strayed into the future
            del stamps[-1], poses[-1]
        elif stamps and stamp_ns < stamps[-1] - JUMP_NS:
            self._behind += 1
            if self._behind < 2:  # one stray message is no clock jump
                return
            del stamps[:], poses[:]
        self._behind = 0
        place = len(stamps) if not stamps or stamp_ns > stamps[-1] else bisect_left(stamps, stamp_ns)
        if place == len(stamps) or stamps[place] != stamp_ns:
            stamps.insert(place, stamp_ns)
            poses.insert(place, pose)
        if len(stamps) > 256 and (stamps[128] < stamp_ns - _KEPT_NS or len(stamps) > _MOST_SAMPLES):
            del stamps[:128], poses[:128]

    def around(self, stamp_ns: int) -> tuple[float, ...] | None:
        """The poses before and after, and how far between them the stamp lies."""
        stamps, poses = self.stamps, self.poses
        after = 0 if self.static else bisect_left(stamps, stamp_ns)
        if self.static or (after < len(stamps) and stamps[after] == stamp_ns):
            return (*poses[after], *poses[after], 0.0)
        if after in (0, len(stamps)):
            return None
        gap = stamps[after] - stamps[after - 1]
        if gap > _WIDEST_GAP_NS and poses[after] != poses[after - 1]:
            return None
        return (*poses[after - 1], *poses[after], (stamp_ns - stamps[after - 1]) / gap)


class FrameHistory:
    """Interpolates as tf2 does, and never extrapolates."""

    def __init__(self) -> None:
        self._edges: dict[str, _Edge] = {}
        self._paths: dict[tuple[str, str], tuple[list[_Edge], int] | None] = {}
        self._fixed: dict[tuple[str, str, int], np.ndarray] = {}

    def add(self, transform: Transform, static: bool = False) -> None:
        parent, child, stamp_ns, pose = transform
        check_xyz_quaternion(pose)
        edge = self._edges.get(child)
        if edge is None or static or edge.static or edge.parent != parent:
            if not parent or not child or parent == child:
                raise InputError(f"a transform from {parent!r} to {child!r} is not valid; it needs two frame names")
            if edge is None and len(self._edges) >= MOST_FRAMES:
                raise InputError(f"TF holds over {MOST_FRAMES} frames; stop the node that makes up new ones")
            edge = self._edges[child] = _Edge(parent, static)
            self._paths.clear()
            self._fixed.clear()
        edge.add(stamp_ns, pose)

    def lookup(self, target: str, source: str, stamp_ns: int) -> np.ndarray | None:
        """T_target_source, or None where the history does not cover it."""
        poses = self.lookup_each(target, source, (stamp_ns,))
        return None if poses is None else poses[0].copy()

    def lookup_each(self, target: str, source: str, stamps_ns: Sequence[int]) -> np.ndarray | None:
        """K x 4 x 4, which may be shared with other callers."""
        poses = self._fixed.get((target, source, len(stamps_ns)))
        if poses is not None:
            return poses
        path = self._path(target, source)
        if path is None:
            return None
        edges, upward = path
        rows = [edge.around(stamp_ns) for stamp_ns in stamps_ns for edge in edges]
        if None in rows:
            return None
        poses = _chain(np.array(rows, float).reshape(len(stamps_ns), len(edges), 15), upward)
        if all(edge.static for edge in edges):
            self._fixed[target, source, len(stamps_ns)] = poses
        return poses

    def connects(self, target: str, source: str) -> bool:
        return self._path(target, source) is not None

    def root(self, frame: str) -> str:
        """The top of the frame's tree."""
        return self._lineage(frame)[-1]

    def newest(self, target: str, source: str) -> int | None:
        """The last instant that can be looked up; None if there is no path, or nothing on it moves."""
        edges, _ = self._path(target, source) or ((), 0)
        return min([edge.stamps[-1] for edge in edges if not edge.static], default=None)

    def _path(self, target: str, source: str) -> tuple[list[_Edge], int] | None:
        """The edges from the target up to a common ancestor and down to the source, and how many lead up."""
        if (target, source) not in self._paths:
            if len(self._paths) > MOST_FRAMES:
                self._paths.clear()
            up, down = self._lineage(target), self._lineage(source)
            common = next((frame for frame in up if frame in down), None)
            if common is None:
                self._paths[target, source] = None
            else:
                up, down = up[: up.index(common)], down[: down.index(common)]
                self._paths[target, source] = [self._edges[frame] for frame in up + down[::-1]], len(up)
        return self._paths[target, source]

    def _lineage(self, frame: str) -> list[str]:
        return lineage(frame, lambda child: self._edges[child].parent if child in self._edges else None)


def lineage(frame: str, parent_of: Callable[[str], str | None]) -> list[str]:
    """From the frame itself up to the root."""
    frames = {frame: None}
    while (parent := parent_of(frame)) and parent not in frames:  # a faulty tree may hold a cycle
        frame, frames[parent] = parent, None
    return list(frames)


@kernel
def _chain(rows: np.ndarray, upward: int) -> np.ndarray:
    poses = np.empty((len(rows), 4, 4))
    for k in range(len(rows)):
        T = exp(np.zeros(6))
        for edge in range(rows.shape[1]):
            before = matrix_of(rows[k, edge])
            step = log(compose(invert(before), matrix_of(rows[k, edge, 7:].copy())))
            for axis in range(6):
                step[axis] *= rows[k, edge, 14]
            between = compose(before, exp(step))
            T = compose(T, invert(between) if edge < upward else between)
        for i in range(4):
            for j in range(4):
                poses[k, i, j] = T[i, j]
    return poses
