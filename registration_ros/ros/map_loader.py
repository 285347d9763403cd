"""Maps and kernels, made ready away from the executor's thread."""

from __future__ import annotations

import functools
import hashlib
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from nav_msgs.msg import OccupancyGrid
from rclpy.serialization import deserialize_message

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError, line_for
from registration_ros.geometry import se3
from registration_ros.io.decode import warm_up_decoder
from registration_ros.io.grid_image import MOST_CELLS
from registration_ros.io.map_sources import default_map_id, find_map
from registration_ros.io.maps import load_map, prior_of_grid
from registration_ros.io.occupancy import GridFile
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.warm_up import warm_up
from registration_ros.ros.conversions import pose_numbers


@dataclass
class LoadedMap:
    source: str = ""  # its path, or its topic
    prior: PriorMap | None = None  # None: the localizer keeps a local map
    grid: tuple[GridFile, np.ndarray] | None = None  # from a topic: how it lies, and its cells, bottom row first
    given_id: str = ""

    @property
    def path(self) -> str:
        return "" if self.grid else self.source

    @property
    def identity(self) -> str:
        return "" if self.prior is None else self.prior.identity

    @property
    def id(self) -> str:
        if self.given_id or not self.source:
            return self.given_id
        return default_map_id(self.source, self.identity)


def check_map_path(path: str) -> None:
    """What can be told at once. The rest shows when the file is read."""
    find_map(path, for_scanner=True)  # which spares it a look into the cloud


class MapLoader:
    """Only the map that was asked for last is handed over."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1)
        self._loading: Future[LoadedMap] | None = None

    @property
    def busy(self) -> bool:
        return self._loading is not None

    def warm_up(self) -> None:
        self._worker.submit(_warm_up)

    def read_file(self, settings: Settings) -> None:
        self.cancel()
        self._loading = self._worker.submit(_of_file, settings)

    def read_grid(self, settings: Settings, topic: str, raw: bytes, current: LoadedMap | None) -> None:
        """Hands `current` back if the message holds the same grid."""
        self.cancel()
        self._loading = self._worker.submit(_of_grid, settings, topic, raw, current)

    def finished(self) -> LoadedMap | None:
        """Raises InputError for a map that could not be made ready."""
        if self._loading is None or not self._loading.done():
            return None
        loading, self._loading = self._loading, None
        try:
            return loading.result()
        except Exception as error:  # whatever is wrong with a new map, the vehicle must go on in the old one
            raise InputError(line_for(error) or f"the map cannot be prepared: {error!r}") from None

    def cancel(self) -> None:
        if self._loading:
            self._loading.cancel()
        self._loading = None


@functools.cache
def _warm_up() -> None:
    warm_up_decoder()
    warm_up()


def _of_file(settings: Settings) -> LoadedMap:
    prior = load_map(os.path.expanduser(settings.map_path), settings) if settings.map_path else None
    _warm_up()
    return LoadedMap(settings.map_path, prior)


def _of_grid(settings: Settings, topic: str, raw: bytes, current: LoadedMap | None) -> LoadedMap:
    try:
        grid, cells = _decode_grid(raw, settings.global_frame_id)
        digest = hashlib.sha256(repr((grid.resolution, grid.origin, cells.shape)).encode())
        digest.update(cells.data)
        identity = digest.hexdigest()[:32]
        if current and current.identity == identity:
            return current
        # Unknown is -1, which is 255 here.
        occupied, free = (cells > 100 * grid.occupied_thresh) & (cells <= 100), cells < 100 * grid.free_thresh
        prior = prior_of_grid(occupied, free, grid.resolution, grid.origin, settings, identity)
    except InputError as error:
        raise InputError(f"the grid on {topic} cannot be used: {error}") from None
    _warm_up()
    return LoadedMap(topic, prior, (grid, cells))


def _decode_grid(raw: bytes, map_frame: str) -> tuple[GridFile, np.ndarray]:
    if len(raw) > MOST_CELLS:
        raise InputError(f"it has over {MOST_CELLS:,} cells, the limit; crop it or use larger cells")
    message = deserialize_message(raw, OccupancyGrid)
    info, frame = message.info, message.header.frame_id.lstrip("/")
    if frame not in (map_frame, ""):
        raise InputError(f"it is in the frame {frame!r}; publish it in {map_frame}, or set global_frame_id")
    if not 0 < len(message.data) == info.width * info.height:
        raise InputError(f"it has {len(message.data)} values for {info.width} x {info.height} cells; mend its source")
    x, y, _, *quaternion = pose_numbers(info.origin)
    T = se3.from_xyz_quaternion((0.0, 0.0, 0.0, *quaternion)) if any(quaternion) else np.eye(4)  # often left unset
    origin, resolution = (x, y, math.atan2(T[1, 0], T[0, 0])), float(f"{info.resolution:.7g}")  # it is a float32
    cells = np.frombuffer(message.data, np.uint8).reshape(info.height, info.width)
    return GridFile(resolution=resolution, origin=origin, mode="raw"), cells
