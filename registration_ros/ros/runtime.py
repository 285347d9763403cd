"""What every process that talks ROS needs: a context, an executor, and the usual QoS."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import rclpy
from builtin_interfaces.msg import Time
from rclpy.clock import Clock, ClockType
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions

from registration_ros.errors import InputError

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
TF = QoSProfile(depth=100)
TF_STATIC = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@contextlib.contextmanager
def ros_context(arguments: Sequence[str] = ()) -> Iterator[Context]:
    """Signals are left to the caller, so that a node can still publish as it goes down."""
    context = Context()
    try:
        rclpy.init(args=list(arguments), context=context, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        cause = " ".join(str(error).split(", at ")[0].split())
        raise InputError(f"{cause}; write arguments as --ros-args -p name:=value --params-file FILE") from None
    try:
        yield context
    finally:
        context.try_shutdown()


@contextlib.contextmanager
def plain_node(name: str, namespace: str = "") -> Iterator[Node]:
    with ros_context() as context:
        node = Node(name, context=context, namespace=namespace, start_parameter_services=False)
        try:
            yield node
        finally:
            node.destroy_node()


def cheapest_executor(context: Context) -> Any:
    try:
        from rclpy.experimental import EventsExecutor
    except ImportError:  # Humble, and early Jazzy
        return SingleThreadedExecutor(context=context)
    return EventsExecutor(context=context)


def steady_timer(node: Node, seconds: float, action: Callable[[], None]) -> None:
    """It runs even while a simulated clock stands still."""
    callback: Any = functools.partial(action)
    callback.__signature__ = inspect.Signature()  # EventsExecutor asks at every tick, and that costs more than the tick
    node.create_timer(seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def spin_until(executor: Any, future: Any) -> None:
    while not future.done():
        executor.spin_until_future_complete(future, 3600.0)  # with no timeout, some builds of EventsExecutor hang


def time_message(stamp_ns: int) -> Time:
    seconds, nanoseconds = divmod(stamp_ns, 10**9)
    return Time(sec=seconds, nanosec=nanoseconds)
