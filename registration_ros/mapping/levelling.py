"""Finds the floor under a drive."""

from __future__ import annotations

import numpy as np

from registration_ros.fitting.floor import Floor, base_height, upright_turn
from registration_ros.geometry import se3
from registration_ros.mapping.keyframes import Placed

_MOST_TILT = 0.1  # radians between the vehicle's up and a floor's normal


def level(placed: Placed, cell: float) -> tuple[np.ndarray, float]:
    """The motion that lays the floor at z = 0, keeping the start's x and y; and the base's height above the floor.

    Ground that is no plane, such as a street, has z = 0 under the start. With none in view, the base is on it.
    """
    some = placed[:: len(placed) // 200 + 1]
    up, start = np.median([T[:3, :3] @ one.up for one, T in placed if one.up.any()], axis=0), placed[0][1][:3, 3]
    up /= np.linalg.norm(up)
    clouds, turn = [one.ends(T, 1000) for one, T in some], upright_turn(up)
    views = [se3.transform(turn, cloud - T[:3, 3]) for cloud, (_, T) in zip(clouds, some, strict=True)]
    height = float(np.median([found for view in views if (found := base_height(view, 2 * cell))] or [0.0]))
    heights = np.concatenate([view[:, 2] for view in views]) + height
    on = np.abs(heights) < cell
    # A level slice through walls holds points too, but no more than the slice above it.
    seen = on.sum() > max(20, 0.005 * len(on), 1.5 * np.count_nonzero(np.abs(heights - 3 * cell) < cell))
    height = (height - float(np.median(heights[on]))) if seen else 0.0
    foot = start - height * up
    if seen:
        floor = Floor.through(np.vstack(clouds)[on], up, cell / 3)
        if floor.share > 0.7 and floor.up @ up > np.cos(_MOST_TILT):
            turn, foot = upright_turn(floor.up), start - ((start - floor.point) @ floor.up) * floor.up
    turn[:3, 3] = (*start[:2], 0) - turn[:3, :3] @ foot
    return turn, height
