"""A working shift at full speed: one recorded lap, sent again and again with fresh stamps and unbroken odometry."""

from __future__ import annotations

import cmath
import itertools
import math
import multiprocessing
import os
import struct
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.tables import Cell, Table
from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.io.cloud_files import write_cloud
from registration_ros.io.decode import cloud_from_bytes, odometry_from_bytes, tf_from_bytes, warm_up_decoder
from registration_ros.io.maps import load_map
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Transform
from registration_ros.localization.warm_up import warm_up
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import odometry_message, serialized, sweep_message, tf_message
from registration_ros.simulation.scoring import score
from registration_ros.simulation.sensors import PERIOD_NS, lidar
from registration_ros.simulation.site import warehouse

_LAP_SCANS, _ODOMETRY_PER_SCAN, _PARTS = 600, 5, 8
_LAPS_BEFORE = 5  # by then the speed is steady, so that the lap's end meets its start


class Lap(NamedTuple):
    folder: Path  # with map.pcd, and clouds.npy: a serialized message in each row
    mount: Transform
    start_ns: int
    steps: list[tuple[complex, float]]  # of the wheels, each in the frame of the pose before it
    truth: np.ndarray


def shift(scratch: Path, scans: int = 288_000, leg: int = 3000) -> list[Table]:
    """A kidnapping every `leg` scans. The localizer has a process to itself, so that its memory can be read."""
    places = np.random.default_rng(0).integers(_LAP_SCANS, size=scans // leg).repeat(leg)
    order = (places + np.arange(len(places))) % _LAP_SCANS
    lap = _record_lap(scratch)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        log, seconds = process.submit(_drive, lap, order).result()
    rows: list[dict[str, Cell]] = []
    for number, part in enumerate(np.split(log, _PARTS), 1):
        trusted = np.isfinite(part[:, 0])
        result = score(part[trusted, :8], lap.truth, len(part))
        rows.append(
            {
                "hour": f"{number * len(part) / 36_000:.3g}",
                "resident MB": float(np.nanmax(part[:, 9])),
                "median ms": float(np.nanmedian(part[:, 8])),
                "p99 ms": float(np.nanpercentile(part[:, 8], 99)),
                "RMSE cm": 100 * result.rmse,
                "coverage %": 100 * result.coverage,
                "wrong": result.wrong,
            }
        )
    found = np.isfinite(log[:, 0]).reshape(-1, leg).any(axis=1)
    caption = f"{len(log):,} scans of 64 x 1024 in {seconds:.0f} s; found in {found.sum()} of {len(found)} places."
    return [Table("shift", caption, rows)]


def _record_lap(folder: Path) -> Lap:
    site, first, seconds = warehouse(seed=4), _LAPS_BEFORE * _LAP_SCANS, _LAP_SCANS / 10
    drive = Drive(site, (_LAPS_BEFORE + 1) * seconds, (lidar(64, 1024),), site.route_length / seconds)
    write_cloud(folder / "map.pcd", site.survey())
    clouds = (serialized(0, "", sweep_message(drive.sweep(index))).data for index in range(first, drive.scans))
    np.save(folder / "clouds.npy", [np.frombuffer(cloud, np.uint8) for cloud in clouds])
    poses = [se3.from_xyz_quaternion(edge.pose) for edge in drive.odometry()][first * _ODOMETRY_PER_SCAN :]
    moves = (se3.to_xyz_rpy(se3.invert(before) @ after) for before, after in itertools.pairwise(poses))
    steps = [(complex(*move[:2]), move[5]) for move in moves]
    return Lap(folder, drive.mounts()[0], drive.start_ns + first * PERIOD_NS, steps, drive.truth())


def _wheels(lap: Lap, order: np.ndarray) -> Iterator[tuple[bytearray, bytearray]]:
    """Odometry and TF messages. Serializing each anew would take longer than localizing."""
    blank = Transform("odom", "base_link", 0, (1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0))
    odometry, tf = (bytearray(serialized(0, "", make(blank)).data) for make in (odometry_message, tf_message))
    slots = [(raw, stamp, raw.index(struct.pack("<7d", *blank.pose))) for raw, stamp in ((odometry, 4), (tf, 8))]
    xy, yaw, stamp_ns = 0j, 0.0, lap.start_ns
    steps = (lap.steps[index * _ODOMETRY_PER_SCAN + k] for index in order for k in range(_ODOMETRY_PER_SCAN))
    for move, turn in steps:
        xy, yaw = xy + move * cmath.rect(1, yaw), yaw + turn
        stamp_ns += PERIOD_NS // _ODOMETRY_PER_SCAN
        for raw, stamp, pose in slots:
            struct.pack_into("<iI", raw, stamp, *divmod(stamp_ns, 10**9))
            struct.pack_into("<7d", raw, pose, xy.real, xy.imag, 0, 0, 0, math.sin(yaw / 2), math.cos(yaw / 2))
        yield odometry, tf


def _drive(lap: Lap, order: np.ndarray) -> tuple[np.ndarray, float]:
    """For each scan: its trusted pose, stamped as in the lap; milliseconds; and now and then resident MB."""
    clouds, log = np.load(lap.folder / "clouds.npy"), np.full((len(order), 10), np.nan)
    warm_up_decoder()
    warm_up()
    localizer = Localizer(Settings(), load_map(lap.folder / "map.pcd", Settings()))
    localizer.add_transform(lap.mount, static=True)
    localizer.add_transform(Transform("odom", "base_link", lap.start_ns, se3.to_xyz_quaternion(np.eye(4))))
    wheels, began = _wheels(lap, order), time.perf_counter()
    for count, index in enumerate(order):
        for odometry, tf in itertools.islice(wheels, _ODOMETRY_PER_SCAN):
            localizer.add_odometry(odometry_from_bytes(bytes(odometry)))
            localizer.add_transform(tf_from_bytes(bytes(tf))[0])
        raw = clouds[index].data
        struct.pack_into("<iI", raw, 4, *divmod(lap.start_ns + count * PERIOD_NS, 10**9))
        started = time.perf_counter()
        cloud = cloud_from_bytes(raw, localizer.points_wanted)
        decoding = time.perf_counter() - started
        localizer.add_cloud(cloud, "points")
        for estimate in localizer.poll():
            scan = (estimate.stamp_ns - lap.start_ns) // PERIOD_NS
            log[scan, 8] = 1e3 * (decoding + estimate.seconds)
            if estimate.T_map_base is not None:
                in_lap_ns = estimate.stamp_ns + int(order[scan] - scan) * PERIOD_NS
                log[scan, :8] = in_lap_ns / 1e9, *se3.to_xyz_quaternion(estimate.T_map_base)
        if count % 10 == 0:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            log[count, 9] = (resident - clouds.nbytes - log.nbytes) / 1e6
    return log, time.perf_counter() - began
