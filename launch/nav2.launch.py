"""The localizer in AMCL's place. It replaces nav2_bringup's localization_launch.py; see docs/nav2.md."""

from launch_ros.actions import Node

from registration_ros.cli.launch_actions import description, localizer
from registration_ros.cli.launch_plans import NAV2, nav2_plan


def actions(given):
    plan, grid, managed = nav2_plan(given)

    def nav2_node(executable, name, **parameters):
        parameters["use_sim_time"] = plan.parameters.get("use_sim_time", False)
        return Node(
            package=f"nav2_{executable}",
            executable=executable,
            name=name,
            namespace=given["namespace"],
            parameters=[parameters],
            output="screen",
        )

    nav2 = [nav2_node("map_server", "map_server", yaml_filename=grid)] if grid else []
    if managed:
        nav2 += [nav2_node("lifecycle_manager", "lifecycle_manager_localization", autostart=True, node_names=managed)]
    # Nav2's come first, so that a missing Nav2 ends the launch before it has left a localizer running.
    return [*nav2, *localizer(given, plan)]


def generate_launch_description():
    return description(NAV2, actions)
