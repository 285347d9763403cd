"""The settings as ROS parameters. A change is checked as a whole before any of it applies."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from registration_ros.config.node import NodeSettings
from registration_ros.config.schema import Definition
from registration_ros.config.settings import Settings
from registration_ros.errors import InputError

_DEFINITIONS = Settings.definitions() | NodeSettings.definitions()
_OF_ROS_ITSELF = ("use_sim_time", "start_type_description_service", "qos_overrides")


@dataclasses.dataclass(frozen=True)
class Configuration:
    localizer: Settings = dataclasses.field(default_factory=Settings)
    node: NodeSettings = dataclasses.field(default_factory=NodeSettings)

    def updated(self, values: Mapping[str, Any]) -> Configuration:
        # By the nearest name, so that a misspelt one goes to the group that can suggest the right one.
        of_node = {
            name: value
            for name, value in values.items()
            if NodeSettings.definitions().keys() & difflib.get_close_matches(name, _DEFINITIONS, 1)
        }
        rest = {name: value for name, value in values.items() if name not in of_node}
        return Configuration(self.localizer.updated(rest), self.node.updated(of_node))


def declare_parameters(node: Node, map_expected: bool = False) -> Configuration:
    """`map_expected`: a parameter file has a map_path. ROS skips a section whose name is not the node's, in silence."""
    # rclpy shows undeclared overrides nowhere else, and a misspelt name must not pass in silence.
    given = _ours(list(node._parameter_overrides.values()))
    if map_expected and "map_path" not in given:
        name = node.get_fully_qualified_name()
        raise InputError(f"the parameter file's map_path is for another node; name its section /** or {name}")
    configuration = Configuration().updated(given)
    values = dataclasses.asdict(configuration.localizer) | dataclasses.asdict(configuration.node)
    for name, definition in _DEFINITIONS.items():
        value = (list(values[name]) or [""]) if definition.item else values[name]
        node.declare_parameter(name, value, _descriptor(definition), ignore_override=True)
    return configuration


def on_change(node: Node, apply: Callable[[dict[str, Any]], None]) -> None:
    """`apply` refuses a change by raising InputError."""

    def changed(parameters: list[Parameter]) -> SetParametersResult:
        try:
            apply(_ours(parameters))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(changed)


def _ours(parameters: list[Parameter]) -> dict[str, Any]:
    return {p.name: p.value for p in parameters if not p.name.startswith(_OF_ROS_ITSELF)}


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
