"""The `save_map` service, and the saving of a map that would otherwise be lost."""

from __future__ import annotations

import contextlib
import logging
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_srvs.srv import Trigger

from registration_ros.errors import InputError
from registration_ros.ros import map_writer
from registration_ros.ros.live_map import LiveMap

_NONE = "none is being made; activate the node with no map_path and no map_topic, and with map_memory above 0"


class MapSaver:
    """Answers once the map is written. `folder` gives the parameter `map_folder`.

    The answer takes seconds and not every executor can await one, so the service has a hidden node and a thread.
    """

    def __init__(self, node: Node, folder: Callable[[], str]) -> None:
        self._folder, self._closed = folder, False
        self._asked: Future[tuple[LiveMap, int, Future[Any]]] | None = None
        self._storing = ThreadPoolExecutor(1)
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

    def watch(self, live: LiveMap | None) -> None:
        """Call on a timer of the node, since only its thread may touch the mapper."""
        if self._thread.ident is None:
            self._thread.start()
            self._storing.submit(self._finish_earlier_maps)
        if (asked := self._asked) and not asked.done():
            if live:
                asked.set_result((live, live.steps, live.snapshot()))
            else:
                asked.set_exception(InputError(_NONE))

    def end(self, live: LiveMap) -> None:
        """Closes the map, and saves it if any of it is unsaved."""
        if snapshot := live.close():
            self._storing.submit(self._keep, snapshot)

    def close(self) -> None:
        """Waits until each drive is on disk, but not for the map that is made of it."""
        self._closed = True
        self._wake.trigger()
        if self._thread.is_alive():
            self._thread.join()
        self._storing.shutdown()
        self._node.destroy_node()

    def _parents(self) -> list[Path]:
        """The chosen folder, and the default one in case that cannot be written."""
        return list(dict.fromkeys(map(map_writer.maps_folder, (self._folder(), ""))))

    def _finish_earlier_maps(self) -> None:
        for parent in self._parents():
            for folder in map_writer.unfinished(parent):
                map_writer.build_and_log(folder)

    def _keep(self, snapshot: Future[Any]) -> None:
        for parent in self._parents():
            try:
                return map_writer.build_and_log(map_writer.store(snapshot.result(), parent))
            except Exception as error:  # nobody awaits this thread
                logging.getLogger("registration_ros").warning("the unsaved map was not kept: %s", error)

    def _serve(self) -> None:
        executor = SingleThreadedExecutor(context=self._node.context)
        executor.add_node(self._node)
        while not self._closed:
            executor.spin_once()
        executor.shutdown()

    def _answer(self, request: Any, response: Any) -> Any:
        self._asked = Future()
        try:
            response.message, response.success = self._save(*self._await(self._asked)), True
        except Exception as error:  # whatever went wrong with the map, the vehicle must go on tracking
            response.message = f"the map was not saved: {error}"
        self._asked = None
        return response

    def _save(self, live: LiveMap, steps: int, snapshot: Future[Any]) -> str:
        folder = self._storing.submit(map_writer.store, self._await(snapshot), self._parents()[0]).result()
        try:
            answer: str = self._await(map_writer.build(folder))
        except (InputError, OSError):
            if not self._closed:  # the mapper still has the drive
                with contextlib.suppress(OSError):
                    shutil.rmtree(folder)
            raise
        live.saved_steps = steps
        return answer

    def _await(self, future: Future[Any]) -> Any:
        while not wait([future], 0.1).done:
            if self._closed:
                raise InputError(f"the node is stopping, and saves it into {self._parents()[0]} as it does")
        return future.result()
