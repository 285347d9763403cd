"""A track cut into short spans, with the motion over each as the scans saw it and as the wheels did."""

from __future__ import annotations

import numpy as np
from scipy.spatial.transform import Rotation

from registration_ros.geometry import se3
from registration_ros.replay.commissioning.tracks import Track

_SPAN = 0.6  # seconds: long beside the jitter of stamps, short beside a turn
_LONGEST_STEP = 2.5  # seconds between two scans
_WIDEST_GAP = 2.0  # seconds between two poses of the wheels
MOVING = 0.02  # metres or radians in a span


def _twists(shifts: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """The steady screw motions that make these steps. Unlike steps, they add up along a curve."""
    bend = np.cross(turns, shifts)
    return np.hstack([shifts - bend / 2 + np.cross(turns, bend) / 12, turns])


class Spans:
    """The scans' side is in the frame `seen`: it lies at the sensor, and has the base's axes if TF is right."""

    def __init__(self, track: Track) -> None:
        assert track.T_base_tf is not None
        self.flat, self.T_base_tf, self._wheels = track.flat, track.T_base_tf, track.wheels
        T_base_seen = track.T_base_tf @ track.adjustment.T_tf_sensor
        T_base_seen[:3, :3] = T_base_seen[:3, :3] @ track.T_base_tf[:3, :3].T
        self._instants = track.seconds - track.adjustment.time_offset  # as stamped

        turned = Rotation.from_quat(track.poses[:, 3:])
        places = track.poses[:, :3] + turned.apply(T_base_seen[:3, 3])
        turned = turned * Rotation.from_matrix(T_base_seen[:3, :3])
        back = turned[:-1].inv()
        steps = _twists(back.apply(np.diff(places, axis=0)), (back * turned[1:]).as_rotvec())
        self._first, self._last = self._cut(track)
        self.seen = self._summed(steps)
        self.starts, self.ends = self._instants[self._first], self._instants[self._last]

        T_seen_base, (seconds, along_x, along_y, height) = se3.invert(T_base_seen), track.floors.T
        up = np.column_stack([-along_x, -along_y, np.ones(len(seconds))])
        up /= np.linalg.norm(up, axis=1, keepdims=True)
        # Rows of time, the floor's normal, and the sensor's height over it.
        self.floors = np.column_stack(
            [seconds, up @ T_seen_base[:3, :3].T, up @ T_base_seen[:3, 3] - up[:, 2] * height]
        )

    def _cut(self, track: Track) -> tuple[np.ndarray, np.ndarray]:
        """The first and last scan of each span in which both the scans and the wheels can be believed."""
        stamps = np.concatenate([[-np.inf], self._wheels[:, 0], [np.inf]])
        silences = np.cumsum(np.append(0, np.diff(stamps) > _WIDEST_GAP))
        after = np.searchsorted(stamps, track.seconds)
        seconds = np.diff(track.seconds)
        sound = (np.diff(track.pieces) == 0) & ~track.weak[1:] & ~track.weak[:-1]
        sound &= (seconds > 0) & (seconds < _LONGEST_STEP) & (silences[after[1:]] == silences[after[:-1] - 1])
        spans, first = [], 0
        for last in range(1, len(track.seconds)):
            if not sound[last - 1]:
                first = last
            elif track.seconds[last] - track.seconds[first] > _SPAN * 0.9:
                spans.append((first, last))
                first = last
        firsts, lasts = np.array(spans, int).reshape(-1, 2).T
        return firsts, lasts

    def _summed(self, steps: np.ndarray) -> np.ndarray:
        sums = np.vstack([np.zeros(steps.shape[1]), np.cumsum(steps, axis=0)])
        return sums[self._last] - sums[self._first]

    def rolled(self, time_offset: float) -> np.ndarray:
        """x, y and yaw by the wheels, with that offset added to the scans' stamps."""
        x, y, yaw = (np.interp(self._instants + time_offset, self._wheels[:, 0], axis) for axis in self._wheels.T[1:])
        shift, zero = np.diff(x + 1j * y) * np.exp(-1j * yaw[:-1]), np.zeros(len(x) - 1)
        steps = _twists(np.column_stack([shift.real, shift.imag, zero]), np.column_stack([zero, zero, np.diff(yaw)]))
        return self._summed(steps[:, [0, 1, 5]])
