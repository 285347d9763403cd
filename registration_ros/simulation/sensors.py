"""Where each kind of sensor looks, and when."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from registration_ros.simulation.site import lifted

PERIOD_NS = 100_000_000  # every sensor runs at 10 Hz


@dataclass(frozen=True, eq=False)
class Sensor:
    """Use `dataclasses.replace` for another topic, frame, mount, reach or noise."""

    topic: str
    frame: str
    mount: tuple[float, ...]  # x, y, z, roll, pitch, yaw in the base frame
    directions: np.ndarray  # rows x columns x 3, unit vectors
    times: np.ndarray  # of each column, in seconds after the stamp
    reach: float
    noise: float  # standard deviation of a range
    flat: bool = False  # sends LaserScan, not PointCloud2


def lidar(rings: int = 16, columns: int = 512, reach: float = 60.0) -> Sensor:
    """Spinning, on the roof, with 45 degrees of vertical view."""
    around, times = _sweep(columns, 2 * math.pi)
    elevation = np.radians(np.linspace(22.5, -22.5, rings))[:, None]
    directions = lifted(around * np.cos(elevation), np.sin(elevation))
    return Sensor("points", "lidar", (0.3, 0.05, 2.0, 0.0, 0.02, 0.4), directions, times, reach, 0.012)


def depth_camera(rows: int = 90, columns: int = 160, reach: float = 9.0) -> Sensor:
    """Looking ahead and a little down, 90 degrees wide, in an optical frame."""
    right, down = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows) * rows / columns)
    directions = lifted(right + 1j * down, 1.0)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    mount = (0.6, 0.0, 1.5, -math.pi / 2 - 0.12, 0.0, -math.pi / 2)
    return Sensor("points", "camera_optical", mount, directions, np.zeros(columns), reach, 0.015)


def scanner(columns: int = 720, reach: float = 25.0) -> Sensor:
    """A 2D scanner at shin height, 270 degrees wide."""
    around, times = _sweep(columns, 1.5 * math.pi)
    return Sensor("scan", "laser", (0.5, 0.0, 0.3, 0.0, 0.0, 0.0), lifted(around[None], 0.0), times, reach, 0.01, True)


def _sweep(columns: int, angle: float) -> tuple[np.ndarray, np.ndarray]:
    turned = np.arange(columns) * angle / columns
    return np.exp(1j * (turned - angle / 2)), turned / (2 * math.pi) * PERIOD_NS / 1e9
