"""What the launch files share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction
from launch.substitutions import PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from registration_ros.cli.launch_plans import Given, Plan, is_on, tf_remappings
from registration_ros.errors import InputError, line_for

_SHOWN = ("map", "aligned_points", "pose", "path", "markers")


def description(
    arguments: Mapping[str, tuple[str | None, str]], actions: Callable[[Given], list[Any]]
) -> LaunchDescription:
    """In a scope of its own, or our defaults would become those of the launch files included after it."""

    def start(context: Any) -> list[Any]:
        try:
            return actions(context.launch_configurations)
        except Exception as error:
            if line := line_for(error):
                raise InputError(line) from None
            raise

    declared = [DeclareLaunchArgument(name, default_value=d, description=text) for name, (d, text) in arguments.items()]
    return LaunchDescription([GroupAction([*declared, OpaqueFunction(function=start)])])


def localizer(given: Given, plan: Plan, on_exit: Any = None) -> list[Any]:
    """The node, and RViz if it is asked for."""
    values = {
        name: ParameterValue(value, value_type=str) if isinstance(value, str) else value
        for name, value in plan.parameters.items()
    }
    node = Node(
        package="registration_ros",
        executable="localizer",
        name=given["name"],
        namespace=given["namespace"],
        # Given as a parameter, a missing file would only be warned of, and the node would start without it.
        ros_arguments=["--params-file", plan.params_file] if plan.params_file else [],
        parameters=[values] if values else [],
        remappings=plan.remappings,
        output="screen",
        on_exit=on_exit,
    )
    if not is_on(given, "rviz"):
        return [node]
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=given["namespace"],
        arguments=["-d", PathJoinSubstitution([FindPackageShare("registration_ros"), "config", "localizer.rviz"])],
        parameters=[{"use_sim_time": plan.parameters.get("use_sim_time", False)}],
        remappings=[*((f"localizer/{topic}", f"{given['name']}/{topic}") for topic in _SHOWN), *tf_remappings(given)],
    )
    return [rviz, node]  # so that a missing RViz ends the launch before it has left a localizer running
