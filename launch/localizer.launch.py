"""The localizer on a vehicle; see docs/launch.md."""

from registration_ros.cli.launch_actions import description, localizer
from registration_ros.cli.launch_plans import LOCALIZER, localizer_plan


def generate_launch_description():
    return description(LOCALIZER, lambda given: localizer(given, localizer_plan(given)))
