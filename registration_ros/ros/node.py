"""The lifecycle node `localizer`. Configuring loads the map, and activating starts a session on it."""

from __future__ import annotations

import contextlib
import logging
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.context import Context
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.task import Future

from registration_ros.errors import InputError
from registration_ros.localization.estimate import State, Status
from registration_ros.ros import runtime
from registration_ros.ros.arguments import for_ros
from registration_ros.ros.faults import ONCE, Faults
from registration_ros.ros.health import Health
from registration_ros.ros.inputs import topics_of
from registration_ros.ros.map_loader import LoadedMap, MapLoader, check_map_path
from registration_ros.ros.map_saver import MapSaver
from registration_ros.ros.parameters import declare_parameters, on_change
from registration_ros.ros.pose_memory import PoseMemory
from registration_ros.ros.requests import listen_for_requests
from registration_ros.ros.session import Session
from registration_ros.ros.subscriptions import resolved

_LIBRARY_LOG = logging.getLogger("registration_ros")
_WATCH_SECONDS = 0.2
_SLOW_TICKS = 5  # of those, between the jobs that can wait


class LocalizerNode(LifecycleNode):
    def __init__(self, context: Context, map_expected: bool = False) -> None:
        super().__init__("localizer", context=context)
        _LIBRARY_LOG.handlers = [_ToRosLog(self)]
        self.configuration = configuration = declare_parameters(self, map_expected)
        clouds, scans, odometry = topics_of(configuration.localizer)
        for topic in (*clouds, *scans, odometry):
            resolved(self, topic)
        self.session: Session | None = None  # while active, once the map is there
        self.stopping = False
        self.stopped: Any = Future()  # its result is the InputError that ended the node, or None
        self._configured = self._active = self._restoring = False
        self._map: LoadedMap | None = None
        self._map_id = ""  # of the map in use, where the parameter may already name the next
        self._hint: PoseWithCovarianceStamped | None = None
        self._ticks = 0
        self._loader, self._faults = MapLoader(), Faults()
        self._memory = PoseMemory(self, configuration.node, self._faults)
        self._health = Health(self, self._figures)
        self._initial_pose = listen_for_requests(
            self, self._faults, configuration.node.amcl_interface, self._on_initial_pose, self._search_again
        )
        self._saver = MapSaver(self, lambda: (self.session, self.configuration.node.map_folder))
        on_change(self, self._apply)
        runtime.steady_timer(self, _WATCH_SECONDS, self._watch)
        runtime.steady_timer(self, 1 / configuration.node.tf_rate, self._resend)
        if configuration.node.autostart:
            if configuration.localizer.map_path:
                check_map_path(configuration.localizer.map_path)
            self.trigger_configure()
            self.trigger_activate()
        self._report()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            if self.configuration.localizer.map_path:
                check_map_path(self.configuration.localizer.map_path)
        except InputError as error:
            self._faults.report("bad_map", str(error), ONCE)
            return TransitionCallbackReturn.FAILURE
        self._faults.clear("bad_map")
        self._loader.start(self.configuration.localizer)  # not awaited: a manager gives a transition only seconds
        self._configured = True
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._active = True  # the next tick starts the session
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        session, self.session, self._active = self.session, None, False
        self._report()
        if session:
            session.close()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._loader.cancel()
        self._configured, self._map = False, None
        return self.on_deactivate(state)

    on_shutdown = on_error = on_cleanup

    def _LifecycleNodeMixin__change_state(self, transition_id: int) -> TransitionCallbackReturn:
        """Up to Jazzy, rclpy lets a request for an impossible transition end the process."""
        try:
            return super()._LifecycleNodeMixin__change_state(transition_id)  # type: ignore[misc, unused-ignore]
        except RuntimeError:
            self.get_logger().error("that transition is not possible now; under a manager, set autostart to false")
            return TransitionCallbackReturn.ERROR

    def close(self) -> None:
        """The last word is that the vehicle is not localized."""
        self._loader.cancel()
        self.stopping, self.session = True, None
        self._report()
        self._memory.close()
        self._health.flush()
        self._saver.close()

    def _watch(self) -> None:
        if self.stopping:
            self.stopped.set_result(None)
            return
        self._ticks += 1
        self._take_map()
        self._saver.watch()
        if self._active and self._map and not self.session:
            self.session = Session(self, self.configuration, self._map.prior, self._faults, self._memory, self._report)
            if self._hint:
                self._on_initial_pose(self._hint)
        now_ns = self.get_clock().now().nanoseconds
        if not now_ns:
            message = "use_sim_time is true and nothing is on /clock; play the bag with --clock, or set it to false"
            self._faults.report("no_clock", message, 2 * _WATCH_SECONDS)
        slow = self._ticks % _SLOW_TICKS == 0
        if self.session:
            self.session.work(now_ns or None)
            if slow or not self.session.localizer.status.state.trusted:  # asking the graph is dear
                self.session.inputs.watch()
        if slow:
            self._initial_pose.watch()
            self._memory.save()
            if self.session:
                self.session.visualization.refresh(self._status())
        self._report()

    def _resend(self) -> None:
        if self.session:
            self.session.correction.resend()

    def _take_map(self) -> None:
        try:
            loaded = self._loader.finished()
        except InputError as error:
            self._keep_old_map(error)
            return
        if loaded:
            self._map = loaded
            self._faults.clear("bad_map")
            if loaded.prior is not None:
                self.get_logger().info(f"loaded the map {loaded.path}")
                if self.session:
                    self.session.set_map(loaded.prior)
            else:
                self.get_logger().warning("map_path is not set, so the map frame is wherever the vehicle starts")
        if not self._loader.busy:
            self._map_id = self.configuration.node.map_id

    def _keep_old_map(self, error: InputError) -> None:
        if self._map:
            self._faults.report("bad_map", f"{error} (the old map stays in use)", ONCE)
            self._restoring = True
            self.set_parameters([Parameter("map_path", value=self._map.path), Parameter("map_id", value=self._map_id)])
            self._restoring = False
        elif self.configuration.node.autostart:
            self.stopped.set_result(error)
        else:
            self._faults.report("bad_map", str(error), float("inf"))

    def _apply(self, values: dict[str, Any]) -> None:
        configuration = self.configuration.updated(values)
        path = configuration.localizer.map_path
        unchanged = not path and not self.configuration.localizer.map_path
        swap = "map_path" in values and self._configured and not (self._restoring or unchanged)
        if swap:
            check_map_path(path)
        if self.session:
            self.session.configure(configuration)
        if swap:
            self._loader.start(configuration.localizer)
        self.configuration = configuration

    def _on_initial_pose(self, message: PoseWithCovarianceStamped) -> None:
        self._hint = None if self.session else message  # kept for the next session
        self._faults.clear("bad_initial_pose")
        try:
            if self.session:
                self.session.set_initial_pose(message)
        except InputError as error:
            self._faults.report("bad_initial_pose", str(error), ONCE)

    def _search_again(self) -> None:
        self._hint = None
        if self.session:
            self.session.search_again()

    def _status(self) -> Status:
        if self.session:
            status = self.session.localizer.status
            by_name = {fault.name: fault for fault in self._faults.current() + status.faults}
            return status._replace(faults=tuple(by_name.values()))
        if self.stopping:
            reason = "shut down"
        elif not self._active:
            reason = "for activation" if self._configured else "to be configured"
        else:
            reason = "for the map to load" if self._map or self._loader.busy else "for a map that can be read"
        return Status(State.WAITING, reason, self._faults.current(), (), 0, 0)

    def _figures(self) -> dict[str, str]:
        path, prior = self._map or ("", None)
        names = {"map_id": self._map_id or Path(path).stem, "map_version": "" if prior is None else prior.identity}
        return names | (self.session.figures() if self.session else {})

    def _report(self) -> None:
        self._health.update(self._status())


class _ToRosLog(logging.Handler):
    def __init__(self, node: LocalizerNode) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:  # rclpy ties each line of code to one severity
            self._logger.info(record.getMessage())
        else:
            self._logger.warning(record.getMessage())


def run(arguments: Sequence[str]) -> None:
    """Until SIGINT or SIGTERM. Raises InputError."""
    # A worker that runs Python gives way after this long, and a callback needs the GIL many times over.
    sys.setswitchinterval(0.0005)
    with contextlib.ExitStack() as stack:
        with tempfile.TemporaryDirectory() as scratch:
            context = stack.enter_context(runtime.ros_context(for_ros(arguments, Path(scratch))))
            map_expected = any(b"map_path:" in copy.read_bytes() for copy in Path(scratch).iterdir())
        stack.callback(_LIBRARY_LOG.handlers.clear)
        node = LocalizerNode(context, map_expected)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(node, "stopping", True))
            stack.callback(signal.signal, number, signal.SIG_DFL)  # a second one need not wait for a worker
        executor = runtime.cheapest_executor(context)
        executor.add_node(node)
        for ending in (node.destroy_node, executor.shutdown, node.close):
            stack.callback(ending)
        runtime.spin_until(executor, node.stopped)
        if error := node.stopped.result():
            raise error
