"""The localizer in AMCL's place. It replaces nav2_bringup's localization_launch.py; see docs/nav2.md."""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription
from launch.conditions import IfCondition
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node, PushRosNamespace, SetParameter

from launch import LaunchDescription


def generate_launch_description():
    grid = LaunchConfiguration("grid")
    map_server = [
        PushRosNamespace(LaunchConfiguration("namespace")),
        SetParameter("use_sim_time", LaunchConfiguration("use_sim_time")),
        Node(
            package="nav2_map_server", executable="map_server", name="map_server", parameters=[{"yaml_filename": grid}]
        ),
        # The localizer starts itself and opens no bond, so the manager has only the map server.
        Node(
            package="nav2_lifecycle_manager",
            executable="lifecycle_manager",
            name="lifecycle_manager_localization",
            parameters=[{"autostart": True, "node_names": ["map_server"]}],
        ),
    ]
    return LaunchDescription(
        [
            DeclareLaunchArgument("map", description="Point cloud file or Nav2 map YAML to localize in"),
            DeclareLaunchArgument(
                "grid", default_value=LaunchConfiguration("map"), description="Nav2 map YAML for the costmaps"
            ),
            DeclareLaunchArgument("map_server", default_value="true", description="false: it is started elsewhere"),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="true: follow /clock"),
            DeclareLaunchArgument("namespace", default_value="", description="Namespace of the vehicle"),
            # First, so that a missing Nav2 ends the launch before it has left a localizer running.
            GroupAction(map_server, condition=IfCondition(LaunchConfiguration("map_server"))),
            IncludeLaunchDescription(
                PythonLaunchDescriptionSource(str(Path(__file__).with_name("localizer.launch.py"))),
                launch_arguments={"amcl_interface": "true"}.items(),
            ),
        ]
    )
