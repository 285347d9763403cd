"""The lifecycle node `localizer`. Configuring loads the map, and activating starts a session on it."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.context import Context
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.task import Future

from registration_ros.config.configuration import Configuration
from registration_ros.errors import InputError
from registration_ros.io.parameters import NODE_NAME, read_node_arguments
from registration_ros.localization.estimate import State, Status
from registration_ros.ros import runtime
from registration_ros.ros.bond import Bond
from registration_ros.ros.faults import ONCE, Faults
from registration_ros.ros.health import Health
from registration_ros.ros.inputs import topics_of
from registration_ros.ros.map_choice import MapChoice
from registration_ros.ros.map_loader import LoadedMap, check_map_path
from registration_ros.ros.map_saver import MapSaver
from registration_ros.ros.parameters import declare_parameters, on_change
from registration_ros.ros.pose_memory import PoseMemory
from registration_ros.ros.requests import Requests
from registration_ros.ros.session import Session, seconds_text
from registration_ros.ros.subscriptions import resolved

_LIBRARY_LOG = logging.getLogger("registration_ros")
_WATCH_SECONDS = 0.2
_SLOW_TICKS = 5  # of those, between the jobs that can wait
_GRACE_SECONDS = 1.3  # from a signal, for work in other threads


class LocalizerNode(LifecycleNode):
    def __init__(self, context: Context, configuration: Configuration) -> None:
        super().__init__(NODE_NAME, context=context)
        _LIBRARY_LOG.handlers = [_ToRosLog(self)]
        self.configuration, settings = configuration, configuration.node
        declare_parameters(self, configuration)
        clouds, scans, *others = topics_of(configuration.localizer)
        for topic in (*clouds, *scans, *others):
            resolved(self, topic)
        self.session: Session | None = None  # while active, once the map is there
        self.stopping_since: float | None = None
        self.stopped: Any = Future()  # its result is the InputError that ended the node, or None
        self._active = self._mirroring = False
        self._ticks = 0
        self._faults = Faults()
        self._maps = MapChoice(self, configuration, self._faults)
        self._memory = PoseMemory(self, settings, self._faults)
        self._health = Health(self, self._names, self._figures)
        self._requests = Requests(self, self._faults, settings.amcl_interface, lambda: self.session)
        self._saver = MapSaver(self, lambda: self.configuration.node.map_folder)
        self._bond = Bond(self, _WATCH_SECONDS, not settings.autostart)
        self._bear_impossible_transitions()
        on_change(self, self._apply)
        runtime.steady_timer(self, _WATCH_SECONDS, self._watch)
        runtime.steady_timer(self, 1 / settings.tf_rate, self._resend)
        if settings.autostart:
            if configuration.localizer.map_path:
                check_map_path(configuration.localizer.map_path)
            self.trigger_configure()
            self.trigger_activate()
        self._report()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self._maps.open()  # not awaited: a manager gives a transition only seconds
        except InputError as error:
            self._faults.report("bad_map", str(error), ONCE)
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._active = True  # the next tick starts the session
        self._bond.form()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        session, self.session, self._active = self.session, None, False
        self._report()
        self._bond.end()
        if session:
            session.close()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._maps.close()
        return self.on_deactivate(state)

    on_shutdown = on_error = on_cleanup

    def stop(self, *_: object) -> None:
        """Safe in a signal handler."""
        self.stopping_since = self.stopping_since or time.monotonic()

    def close(self) -> None:
        """The last word is that the vehicle is not localized."""
        self.stop()
        self.on_deactivate(LifecycleState("", 0))
        self._maps.close()
        self._memory.close()
        self._health.flush()
        self._saver.close()

    def _bear_impossible_transitions(self) -> None:
        """Up to Jazzy, rclpy lets a request for one end the process."""
        service = next(service for service in self.services if service.srv_type is ChangeState)
        change_state = service.callback

        def answer(request: Any, response: Any) -> Any:
            with contextlib.suppress(RuntimeError):
                change_state(request, response)
            if not response.success and self.configuration.node.autostart:
                self.get_logger().error("that transition failed; under a manager, set autostart to false")
            return response

        service.callback = answer

    def _watch(self) -> None:
        if self.stopped.done():
            return
        if self.stopping_since:
            self.stopped.set_result(None)
            return
        self._ticks += 1
        self._bond.beat()
        self._take_map()
        if self._active and self._maps.current and not self.session:
            helpers = self._faults, self._memory, self._saver, self._report
            self.session = Session(self, self.configuration, self._maps.current, *helpers)
            self._requests.hand_over()
        self._saver.watch(self.session.live_map if self.session else None)
        now_ns = self.get_clock().now().nanoseconds
        if now_ns:
            self._faults.clear("no_clock")
        else:
            message = "use_sim_time is true and nothing is on /clock; play the bag with --clock, or set it to false"
            self._faults.report("no_clock", message)
        slow = self._ticks % _SLOW_TICKS == 0
        if self.session:
            self.session.work(now_ns or None)
            self.session.recorder.watch()
            if slow or not self.session.localizer.status.state.trusted:  # asking the graph is dear
                self.session.inputs.watch()
        if slow:
            self._requests.initial_pose.watch()
            self._memory.save()
            if self.session:
                self.session.watch()
                self.session.visualization.refresh(self._status())
        self._report()

    def _resend(self) -> None:
        if self.session:
            self.session.correction.resend()

    def _take_map(self) -> None:
        try:
            loaded = self._maps.take()
        except InputError as error:
            self.stopped.set_result(error)
            return
        if loaded and self.session:
            self.session.set_map(loaded)
        path, name = self._maps.path, self._maps.id
        if (path, name) != (self.configuration.localizer.map_path, self.configuration.node.map_id):
            self._mirroring = True
            self.set_parameters_atomically([Parameter("map_path", value=path), Parameter("map_id", value=name)])
            self._mirroring = False

    def _apply(self, values: dict[str, Any]) -> None:
        configuration, asked = self.configuration.updated(values), {} if self._mirroring else values
        self._maps.check(asked, configuration)
        if self.session:
            self.session.configure(configuration)
        self._maps.change(asked, configuration)
        self.configuration = configuration

    def _status(self) -> Status:
        if self.session:
            status = self.session.localizer.status
            return status._replace(faults=self._faults.current(status.faults))
        if self.stopping_since:
            reason = "shut down"
        elif self._active:
            reason = self._maps.awaited
        else:
            reason = "for activation" if self._maps.is_open else "to be configured"
        return Status(State.WAITING, reason, self._faults.current(), (), 0, 0)

    def _names(self) -> dict[str, str]:
        used = self.session.map if self.session else self._maps.current or LoadedMap(given_id=self._maps.id)
        return {"map_id": used.id, "map_version": used.identity}

    def _figures(self) -> dict[str, str]:
        stamp = {"stamp": seconds_text(self.get_clock().now().nanoseconds)}  # unless there is a pose, with its own
        return stamp | (self.session.figures() if self.session else {})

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
    """Until SIGINT or SIGTERM, which then end the process. Raises InputError."""
    # A worker that runs Python gives way after this long, and a callback needs the GIL many times over.
    sys.setswitchinterval(0.0005)
    given = read_node_arguments(arguments)
    with contextlib.ExitStack() as stack:
        context = stack.enter_context(runtime.ros_context(given.for_ros))
        stack.callback(setattr, _LIBRARY_LOG, "handlers", _LIBRARY_LOG.handlers)
        node = LocalizerNode(context, given.configuration)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, node.stop)
            stack.callback(signal.signal, number, signal.SIG_DFL)
        executor = runtime.cheapest_executor(context)
        executor.add_node(node)
        for ending in (node.destroy_node, executor.shutdown, node.close):
            stack.callback(ending)
        runtime.spin_until(executor, node.stopped)
        if error := node.stopped.result():
            raise error
    # Python waits for its threads, and one that prepares a map or searches it cannot be interrupted.
    deadline = threading.Timer((node.stopping_since or 0) + _GRACE_SECONDS - time.monotonic(), os._exit, [0])
    deadline.daemon = True
    deadline.start()
