"""The localizer on a vehicle. The other launch files include this one, and take its arguments."""

import os

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription

# An empty argument leaves the parameter to the parameter file.
ARGUMENTS = {
    "map": ("", "Point cloud file or Nav2 map YAML"),
    "params_file": ("", "Parameter file; config/ has examples"),
    "initial_pose": ("", "'x y z roll pitch yaw'; without it the vehicle finds itself"),
    "use_sim_time": ("", "true: follow /clock"),
    "amcl_interface": ("", "true: offer amcl_pose and AMCL's services"),
    "save_pose": ("", "false: neither read nor write the saved pose"),
    "namespace": ("", "Namespace of the vehicle"),
    "namespaced_tf": ("true", "TF is in the namespace too, as in Nav2; false: the global /tf"),
    "name": ("localizer", "Name of the node"),
    "points": ("points", "PointCloud2 topic"),
    "scan": ("", "LaserScan topic, for a 2D scanner"),
    "odom": ("odom", "Odometry topic"),
    "rviz": ("false", "Start RViz"),
}


def nodes(context):
    given = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    texts = {"map_path": given["map"], "initial_pose": given["initial_pose"], "scan_topics": given["scan"]}
    values = {name: ParameterValue(text, value_type=str) for name, text in texts.items() if text}
    for name in ("use_sim_time", "amcl_interface", "save_pose"):
        if given[name]:
            values[name] = IfCondition(given[name]).evaluate(context)
    # launch_ros would only warn of a missing file, and start the node without it.
    file = ["--params-file", os.path.expanduser(given["params_file"])] if given["params_file"] else []
    own_tf = IfCondition(given["namespaced_tf"]).evaluate(context)
    tf = [("/tf", "tf"), ("/tf_static", "tf_static")] if own_tf else []
    shown = ("map", "aligned_points", "pose", "path", "markers")
    return [
        Node(
            package="registration_ros",
            executable="localizer",
            name=given["name"],
            namespace=given["namespace"],
            ros_arguments=file,
            parameters=[values] if values else [],
            remappings=[("points", given["points"]), ("odom", given["odom"]), *tf],
            output="screen",
        ),
        Node(
            package="rviz2",
            executable="rviz2",
            namespace=given["namespace"],
            arguments=["-d", PathJoinSubstitution([FindPackageShare("registration_ros"), "config", "localizer.rviz"])],
            parameters=[{"use_sim_time": values.get("use_sim_time", False)}],
            remappings=[*((f"localizer/{topic}", f"{given['name']}/{topic}") for topic in shown), *tf],
            condition=IfCondition(given["rviz"]),
        ),
    ]


def generate_launch_description():
    declared = [DeclareLaunchArgument(name, default_value=d, description=text) for name, (d, text) in ARGUMENTS.items()]
    return LaunchDescription([*declared, OpaqueFunction(function=nodes)])
