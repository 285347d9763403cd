"""The settings as ROS parameters. A change is checked as a whole before any of it applies."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from registration_ros.config.configuration import DEFINITIONS, Configuration, belongs_to_ros
from registration_ros.config.schema import Definition
from registration_ros.errors import InputError


def declare_parameters(node: Node, configuration: Configuration) -> None:
    values = dataclasses.asdict(configuration.localizer) | dataclasses.asdict(configuration.node)
    for name, definition in DEFINITIONS.items():
        value = (list(values[name]) or [""]) if definition.item else values[name]
        node.declare_parameter(name, value, _descriptor(definition), ignore_override=True)


def on_change(node: Node, apply: Callable[[dict[str, Any]], None]) -> None:
    """`apply` refuses a change by raising InputError."""

    def changed(parameters: list[Parameter]) -> SetParametersResult:
        try:
            apply({one.name: one.value for one in parameters if not belongs_to_ros(one.name)})
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(changed)


def _descriptor(definition: Definition) -> ParameterDescriptor:
    # The definition checks the type, not ROS, which would refuse 1 for 1.0.
    descriptor = ParameterDescriptor(description=definition.help, read_only=not definition.live, dynamic_typing=True)
    if definition.limits:
        least, most = definition.limits
        if isinstance(definition.default, int):
            descriptor.integer_range = [IntegerRange(from_value=int(least), to_value=int(most))]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(least), to_value=float(most))]
    return descriptor
