"""A vehicle on a site's route: where it truly is, what its wheels say, and what its sensors see."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.localization.messages import Cloud, Transform
from registration_ros.simulation.sensors import PERIOD_NS, Sensor, lidar
from registration_ros.simulation.site import Site, lifted

_STEP_NS = 5_000_000  # of the truth, and of the wheels' integration
_STEPS_PER_ODOMETRY = 4  # 50 Hz


class Capture(NamedTuple):
    sensor: Sensor
    stamp_ns: int  # of its start
    ranges: np.ndarray  # rows x columns, NaN where nothing returned

    def points(self) -> np.ndarray:
        """Rows x columns x 4 float32: x, y, z in the sensor's frame, and seconds after the stamp."""
        points = np.empty((*self.ranges.shape, 4), np.float32)
        points[..., :3], points[..., 3] = self.sensor.directions * self.ranges[..., None], self.sensor.times
        return points

    def cloud(self) -> Cloud:
        return Cloud(self.stamp_ns, self.sensor.frame, self.points()[np.isfinite(self.ranges)], self.sensor.flat)


@dataclass(frozen=True, eq=False)
class Drive:
    """Times are in seconds from the start. The frames are map, odom, base_link and the sensors' own."""

    site: Site
    seconds: float = 5.0
    sensors: tuple[Sensor, ...] = field(default_factory=lambda: (lidar(),))
    speed: float = 1.5  # reached from rest in about a second
    start: float = 0.0  # metres along the route
    kidnaps: tuple[tuple[float, float], ...] = ()  # when, and how many metres along the route; unseen by the wheels
    slips: tuple[tuple[float, float], ...] = ()  # from, to: the wheels spin and pull to one side
    covers: tuple[tuple[float, float, float], ...] = ()  # from, to, and the share of the view that a load hides
    wheel_scale: float = 1.012
    wheel_veer: float = 0.003  # radians per metre
    start_ns: int = 1_750_000_000_000_000_000
    seed: int = 0

    @property
    def scans(self) -> int:
        """Of each sensor."""
        return round(self.seconds * 1e9 / PERIOD_NS)

    def truth_at(self, stamp_ns: int) -> np.ndarray:
        """T_map_base."""
        xy, yaw = self.site.along_route(self._place(np.array((stamp_ns - self.start_ns) / 1e9)))
        return self.site.T_map_site @ se3.from_xyz_rpy((float(xy.real), float(xy.imag), 0.0, 0.0, 0.0, float(yaw)))

    @property
    def initial_pose(self) -> tuple[float, ...]:
        return se3.to_xyz_rpy(self.truth_at(self.start_ns))

    def truth(self) -> np.ndarray:
        """Rows of stamp in seconds, x, y, z, qx, qy, qz, qw of the base in the map, at 200 Hz."""
        xy, yaw = self.site.along_route(self._place(self._times))
        position = se3.transform(self.site.T_map_site, lifted(xy, 0.0))
        return np.column_stack(
            [self.start_ns / 1e9 + self._times, position, _about_z(yaw + se3.to_xyz_rpy(self.site.T_map_site)[5])]
        )

    def mounts(self) -> list[Transform]:
        """The static transforms."""
        return [
            Transform("base_link", sensor.frame, self.start_ns, se3.to_xyz_quaternion(se3.from_xyz_rpy(sensor.mount)))
            for sensor in self.sensors
        ]

    def odometry(self) -> Iterator[Transform]:
        random, times = np.random.default_rng(self.seed), self._times[:-1]
        place, rolled = self._place(times), np.diff(self._rolled(self._times))
        turned = self.site.along_route(place + rolled)[1] - self.site.along_route(place)[1]
        slipping = sum(((times >= begin) & (times < end) for begin, end in self.slips), np.zeros(len(times)))
        noise = random.normal(size=(2, len(times))) * np.sqrt(np.abs(rolled))
        turned += rolled * (self.wheel_veer + 0.1 * slipping) + 0.001 * noise[0]
        rolled = rolled * (self.wheel_scale + 0.7 * slipping) + 0.002 * noise[1]
        yaw = np.append(0, np.cumsum(turned))
        xy = np.append(0, np.cumsum(rolled * np.exp(1j * (yaw[:-1] + turned / 2))))
        poses = np.column_stack([lifted(xy, 0.0), _about_z(yaw)])
        for step in range(0, len(poses), _STEPS_PER_ODOMETRY):
            yield Transform("odom", "base_link", self.start_ns + step * _STEP_NS, tuple(poses[step].tolist()))

    def sweep(self, index: int, sensor: Sensor | None = None) -> Capture:
        """Each column is cast from where the vehicle is at that column's time."""
        sensor = sensor or self.sensors[0]
        begin, T_base_sensor = index * PERIOD_NS / 1e9, se3.from_xyz_rpy(sensor.mount)
        xy, yaw = self.site.along_route(self._place(begin + sensor.times))
        rays, turn = sensor.directions @ T_base_sensor[:3, :3].T, np.exp(1j * yaw)
        origins = lifted(xy + turn * complex(*sensor.mount[:2]), sensor.mount[2])
        ranges = self.site.today.ranges(origins, lifted(turn * (rays[..., 0] + 1j * rays[..., 1]), rays[..., 2]))
        for since, until, share in self.covers:
            if since <= begin < until:
                ranges[:, : round(share * ranges.shape[1])] = 0.4
        random = np.random.default_rng([self.seed, index, *sensor.frame.encode()])
        ranges = ranges + sensor.noise * random.standard_normal(ranges.shape, np.float32)
        return Capture(sensor, self.start_ns + index * PERIOD_NS, np.where(ranges < sensor.reach, ranges, np.nan))

    def events(self) -> Iterator[tuple[int, Transform | Capture]]:
        """Odometry and sweeps in order of arrival, each with that time. A sweep arrives when it is complete."""
        sweeps = (self.sweep(index, sensor) for index in range(self.scans) for sensor in self.sensors)
        wheels: Iterator[tuple[int, Transform | Capture]] = ((edge.stamp_ns, edge) for edge in self.odometry())
        return heapq.merge(wheels, ((sweep.stamp_ns + PERIOD_NS, sweep) for sweep in sweeps), key=lambda pair: pair[0])

    @functools.cached_property
    def _times(self) -> np.ndarray:
        return np.arange(self.scans * PERIOD_NS // _STEP_NS + 1) * _STEP_NS / 1e9

    def _rolled(self, times: np.ndarray) -> np.ndarray:
        return self.speed * (np.hypot(times, 0.5) - 0.5)

    def _place(self, times: np.ndarray) -> np.ndarray:
        # A kidnapping falls between two sweeps.
        carried = sum(metres * (times >= round(when, 1) - 1e-9) for when, metres in self.kidnaps)
        return self.start + self._rolled(times) + carried


def _about_z(yaw: np.ndarray) -> np.ndarray:
    return np.column_stack([0 * yaw, 0 * yaw, np.sin(yaw / 2), np.cos(yaw / 2)])
