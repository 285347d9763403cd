"""The `save_map` service. The map is built in a process of its own, so that tracking never waits for the GIL."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import rclpy.task
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from std_srvs.srv import Trigger

from registration_ros.errors import InputError
from registration_ros.io import map_process
from registration_ros.mapping.graph import Graph
from registration_ros.mapping.mapper import Mapper


class MapSaver:
    """Answers once the map is written. `source` gives the mapper, if there is one, and the folder for maps."""

    def __init__(self, node: Node, source: Callable[[], tuple[Mapper | None, str]]) -> None:
        self._source, self._worker = source, ThreadPoolExecutor(1)
        self._saving: tuple[Future[Path], Any] | None = None
        node.create_service(Trigger, "save_map", self._answer, callback_group=ReentrantCallbackGroup())

    def watch(self) -> None:
        """Call on a timer: a future of the executor must be ended on the executor's thread."""
        if self._saving and self._saving[0].done():
            (_, finished), self._saving = self._saving, None
            finished.set_result(None)

    async def _answer(self, request: Any, response: Any) -> Any:
        mapper, parent = self._source()
        if mapper is None:
            response.message = "no map is being made; activate the node with no map_path, or use `map BAG --update`"
        elif self._saving:
            response.message = "a map is being saved; ask again when it is written"
        else:
            job, finished = self._saving = self._worker.submit(_save, mapper.snapshot(), parent), rclpy.task.Future()
            await finished
            try:
                response.message, response.success = str(job.result()), True
            except Exception as error:  # whatever went wrong with the map, the vehicle must go on tracking
                response.message = f"the map was not saved: {str(error) or type(error).__name__}"
        return response


def _save(snapshot: Future[Graph | None], parent: str) -> Path:
    graph = snapshot.result()
    if graph is None:
        raise InputError("no scan has been tracked yet; see the node's status for what it waits for")
    home = Path(os.environ.get("ROS_HOME") or "~/.ros", "maps")
    name = time.strftime("%Y-%m-%d_%H-%M-%S")
    folder, repeats = Path(parent or home, name).expanduser().absolute(), 1
    while os.path.lexists(folder):
        repeats += 1
        folder = folder.with_name(f"{name}_{repeats}")
    command = [sys.executable, "-m", map_process.__name__, str(folder)]
    found_by = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=found_by) as process:
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # it has refused, and says why
            pickle.dump(graph, process.stdin, pickle.HIGHEST_PROTOCOL)
        complaint = process.communicate()[0].decode(errors="replace").strip()
    if process.returncode:
        raise InputError(complaint or f"its process ended with status {process.returncode}; see the node's log")
    return folder / "map.pcd"
