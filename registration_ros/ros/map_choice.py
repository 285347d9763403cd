"""Which map is wanted, from `map_path` or else from `map_topic`, and what it is called."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import Any

from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node

from registration_ros.config.configuration import Configuration
from registration_ros.errors import InputError
from registration_ros.ros import runtime
from registration_ros.ros.faults import Faults
from registration_ros.ros.map_loader import LoadedMap, MapLoader, check_map_path
from registration_ros.ros.subscriptions import resolved

_TOGETHER_SECONDS = 1.0  # a map_id that is set this shortly before a map_path is meant for the new map


class MapChoice:
    """`path` and `id` are what the two parameters should read: an id ends with its map, and a bad path is undone."""

    def __init__(self, node: Node, configuration: Configuration, faults: Faults) -> None:
        self.current: LoadedMap | None = None  # the last that was loaded
        self.path, self.id = configuration.localizer.map_path, configuration.node.map_id
        self.is_open = False
        self._logger, self._configuration, self._faults = node.get_logger(), configuration, faults
        self._loader = MapLoader()
        self._named_at = -math.inf
        self._grid, self._grid_is_new = b"", False
        self._topic = configuration.node.map_topic and resolved(node, configuration.node.map_topic)
        if self._topic:
            node.create_subscription(
                OccupancyGrid, configuration.node.map_topic, self._on_grid, runtime.LATCHED, raw=True
            )

    @property
    def awaited(self) -> str:
        if self.current or self._loader.busy:
            return "for the map to load"
        if self._follows_topic and not self._grid:
            return f"for a grid on {self._topic}; start map_server, or set map_path"
        return "for a map that can be read"

    @property
    def _follows_topic(self) -> bool:
        return bool(self._topic and not self.path)

    def open(self) -> None:
        """Begins to load. Raises InputError if there is no such file."""
        if self.path:
            check_map_path(self.path)
        self._faults.clear("bad_map")
        self.is_open = True
        self._load()

    def close(self) -> None:
        self._loader.cancel()
        self.is_open, self.current = False, None

    def check(self, values: Mapping[str, Any], configuration: Configuration) -> None:
        path = configuration.localizer.map_path
        if "map_path" in values and self.is_open and (path or (self.path and not self._topic)):
            check_map_path(path)

    def change(self, values: Mapping[str, Any], configuration: Configuration) -> None:
        """`values` are the parameters that were set, and have passed `check`."""
        self._configuration, path = configuration, configuration.localizer.map_path
        if "map_id" in values:
            self.id, self._named_at = configuration.node.map_id, time.monotonic()
        if "map_path" in values and (path or self.path):
            if path != self.path and (self.path or self.current):
                self._forget_id()
            self.path, self._named_at = path, -math.inf
            if self.is_open:
                self._load()

    def take(self) -> LoadedMap | None:
        """A map that has just become ready. Raises InputError where the node has no map and can expect none."""
        old = self.current
        try:
            loaded = self._loader.finished()
        except InputError as error:
            self._refuse(error)
            return None
        if loaded:
            self._faults.clear("bad_map")
        if loaded and loaded is not old:
            if loaded.grid and old and old.grid:
                self._forget_id()
            self.current, loaded.given_id = loaded, self.id
            if loaded.source:
                self._logger.info(f"loaded the map {loaded.source}")
            else:
                self._logger.warning("map_path is not set, so the map frame is wherever the vehicle starts")
        # A grid waits its turn, or a stream of them would let none be finished.
        if self.is_open and not self._loader.busy:
            if self.current and time.monotonic() - self._named_at > _TOGETHER_SECONDS:
                self.current.given_id = self.id
            if self._follows_topic and self._grid_is_new:
                self._grid_is_new = False
                self._loader.read_grid(self._configuration.localizer, self._topic, self._grid, self.current)
        return None if self.current is old else self.current

    def _load(self) -> None:
        if self._follows_topic:
            self._loader.cancel()
            self._loader.warm_up()
            self._grid_is_new = bool(self._grid)
        else:
            self._loader.read_file(self._configuration.localizer)

    def _on_grid(self, raw: bytes) -> None:
        self._grid, self._grid_is_new = raw, True

    def _forget_id(self) -> None:
        if time.monotonic() - self._named_at > _TOGETHER_SECONDS:
            self.id = ""

    def _refuse(self, error: InputError) -> None:
        if self.current:
            self._faults.report("bad_map", f"{error} (the old map stays in use)", math.inf)
            self.path, self.id = self.current.path, self.current.given_id
        elif self._configuration.node.autostart and not self._follows_topic:
            raise error
        else:
            self._faults.report("bad_map", str(error), math.inf)
