"""The localizer on a recorded bag, in simulated time."""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, ExecuteProcess, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration

from launch import LaunchDescription


def generate_launch_description():
    bag, rate, delay = map(LaunchConfiguration, ("bag", "rate", "delay"))
    return LaunchDescription(
        [
            DeclareLaunchArgument("bag", description="The bag to play"),
            DeclareLaunchArgument("rate", default_value="1.0", description="Times the recorded speed"),
            DeclareLaunchArgument("delay", default_value="5.0", description="Seconds for the map to load first"),
            IncludeLaunchDescription(
                PythonLaunchDescriptionSource(str(Path(__file__).with_name("localizer.launch.py"))),
                launch_arguments={"use_sim_time": "true", "save_pose": "false"}.items(),
            ),
            ExecuteProcess(
                cmd=["ros2", "bag", "play", bag, "--rate", rate, "--delay", delay, "--clock"], output="screen"
            ),
        ]
    )
