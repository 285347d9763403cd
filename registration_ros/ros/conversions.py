"""Between matrices and geometry messages."""

from __future__ import annotations

from typing import Any

import numpy as np
from geometry_msgs.msg import Pose

from registration_ros.geometry import se3


def fill(position: Any, orientation: Any, T: np.ndarray) -> None:
    """In place, since building a message costs more than publishing it."""
    p, q = position, orientation
    p.x, p.y, p.z, q.x, q.y, q.z, q.w = se3.to_xyz_quaternion(T)


def pose_message(T: np.ndarray) -> Pose:
    pose = Pose()
    fill(pose.position, pose.orientation, T)
    return pose


def pose_numbers(pose: Pose) -> tuple[float, ...]:
    p, q = pose.position, pose.orientation
    return p.x, p.y, p.z, q.x, q.y, q.z, q.w
