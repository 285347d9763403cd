"""The localizer on a recorded bag, in simulated time; see docs/launch.md."""

from launch.actions import Shutdown
from launch_ros.actions import Node

from registration_ros.cli.launch_actions import description, localizer
from registration_ros.cli.launch_plans import REPLAY, replay_plan


def actions(given):
    pushed = "" if given["namespace"].startswith("/") else given.get("ros_namespace", "")  # by an including file
    plan, play = replay_plan(given, f"{pushed}/{given['namespace']}")
    player = Node(
        package="registration_ros",
        executable="registration-ros",
        namespace=given["namespace"],
        arguments=play,
        output="screen",
        on_exit=Shutdown(reason="the player has ended"),
    )
    return [*localizer(given, plan, on_exit=Shutdown(reason="the localizer has ended")), player]


def generate_launch_description():
    return description(REPLAY, actions)
