"""The `save_map` service. The map is built in a process of its own, so that tracking never waits for the GIL."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_srvs.srv import Trigger

from registration_ros.errors import InputError
from registration_ros.io import map_process
from registration_ros.mapping.graph import Graph
from registration_ros.ros.session import Session


class MapSaver:
    """Answers once the map is written. `source` gives the session, if there is one, and the folder for maps.

    The answer takes seconds and not every executor can await one, so the service has a hidden node and a thread.
    """

    def __init__(self, node: Node, source: Callable[[], tuple[Session | None, str]]) -> None:
        self._source, self._closed = source, False
        self._asked: Future[tuple[Future[Graph | None], str]] | None = None
        self._node = Node(
            f"_{node.get_name()}_map_saver",
            context=node.context,
            namespace=node.get_namespace(),
            use_global_arguments=False,
            enable_rosout=False,
            start_parameter_services=False,
        )
        self._node.create_service(Trigger, node.resolve_service_name("save_map"), self._answer)
        self._wake = self._node.create_guard_condition(lambda: None)
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def watch(self) -> None:
        """Call on a timer of the node, since only its thread may touch the mapper."""
        if self._thread.ident is None:
            self._thread.start()
        if (asked := self._asked) and not asked.done():
            session, parent = self._source()
            if session and session.mapper:
                asked.set_result((session.mapper.snapshot(), parent))
            else:
                asked.set_exception(InputError("none is being made; activate the node with no map_path"))

    def close(self) -> None:
        """Waits for a map that is being written."""
        self._closed = True
        self._wake.trigger()
        if self._thread.is_alive():
            self._thread.join()
        self._node.destroy_node()

    def _serve(self) -> None:
        executor = SingleThreadedExecutor(context=self._node.context)
        executor.add_node(self._node)
        while not self._closed:
            executor.spin_once()
        executor.shutdown()

    def _answer(self, request: Any, response: Any) -> Any:
        asked = self._asked = Future()
        while not (self._closed or wait([asked], 0.1).done):
            pass
        try:
            response.message, response.success = str(_save(*asked.result(0))), True
        except Exception as error:  # whatever went wrong with the map, the vehicle must go on tracking
            response.message = f"the map was not saved: {str(error) or 'the node is stopping'}"
        self._asked = None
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
