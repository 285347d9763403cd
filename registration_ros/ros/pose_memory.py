"""The last trusted pose, kept through a deactivation and, in a file, through a restart."""

from __future__ import annotations

import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from rclpy.node import Node

from registration_ros.config.node import NodeSettings
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.io.saved_pose import load_pose, save_pose
from registration_ros.ros.faults import ONCE, Faults
from registration_ros.ros.folders import ros_home

_MOVED_METRES, _MOVED_RADIANS = 0.05, 0.02  # a parked vehicle does not wear its disk


class PoseMemory:
    """A pose holds only in the map that it was found in. The map identity "" stands for no map, and is not saved."""

    def __init__(self, node: Node, settings: NodeSettings, faults: Faults) -> None:
        default = f"{ros_home()}/registration_ros{node.get_fully_qualified_name()}.pose"
        self._path = Path(os.path.expanduser(settings.saved_pose_path or default)) if settings.save_pose else None
        self._faults = faults
        self.last: tuple[np.ndarray, str] | None = None  # T_map_base and the map's identity
        self._saved: tuple[np.ndarray, str] | None = None
        self._writer = ThreadPoolExecutor(1)  # a slow disk must not hold up TF
        self._writing: Future[None] | None = None

    def recall(self, identity: str) -> np.ndarray | None:
        if self.last and self.last[1] == identity:
            return self.last[0]
        try:
            return load_pose(self._path, identity) if self._path and identity else None
        except InputError as error:
            self._faults.report("saved_pose", str(error), ONCE)
            return None

    def save(self) -> None:
        if self._writing and not self._writing.done():
            return
        writing, self._writing = self._writing, None
        if writing and (error := writing.exception()):
            self._saved = None
            self._faults.report("saved_pose", f"{error}; or set saved_pose_path, or save_pose to false", ONCE)
        if self._path and self.last and self.last[1] and self._has_moved(*self.last):
            self._saved = self.last
            self._writing = self._writer.submit(save_pose, self._path, *self.last)

    def close(self) -> None:
        if self._writing:
            self._writing.exception()  # waits
        self.save()
        self._writer.shutdown()

    def _has_moved(self, T_map_base: np.ndarray, identity: str) -> bool:
        if self._saved is None or self._saved[1] != identity:
            return True
        metres, radians = se3.separation(self._saved[0], T_map_base)
        return metres > _MOVED_METRES or radians > _MOVED_RADIANS
