"""What the launch files make of their arguments. It needs no ROS."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from registration_ros.errors import InputError
from registration_ros.io.parameter_files import full_name, read_sections

if TYPE_CHECKING:
    from registration_ros.config.settings import Settings
    from registration_ros.replay.survey import Survey

Given = Mapping[str, str]

# Each argument's default and description. An empty one leaves the parameter to the parameter file.
LOCALIZER = {
    "map": ("", "Point cloud file or Nav2 map YAML"),
    "params_file": ("", "Parameter file; config/ has examples"),
    "localizer_params_file": ("", "The same, under a name that no other launch file reads; it wins"),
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
NAV2 = LOCALIZER | {
    "map": ("", "Point cloud file or Nav2 map YAML to localize in; without it, the grid on the topic `map`"),
    "grid": ("", "Nav2 map YAML for the map server; without it, `map`"),
    "map_server": ("true", "false: it is started elsewhere"),
    "managed": ("false", "true: the lifecycle manager brings the localizer up, and pauses and resets it"),
    "use_sim_time": ("false", "true: follow /clock"),
    "amcl_interface": ("true", "Offer amcl_pose and AMCL's services"),
}
REPLAY = {
    "bag": (None, "The bag to play"),
    "rate": ("1.0", "Times the recorded speed"),
    "loop": ("false", "Start again at the end"),
    "delay": ("0", "Seconds to wait once the node is ready"),
    **{name: entry for name, entry in LOCALIZER.items() if name not in ("use_sim_time", "save_pose")},
}
_OF_AMCL = {"alpha1", "laser_model_type", "max_beams", "max_particles", "robot_model_type"}
_OTHER_CLOCK_NS = 10**9


class Plan(NamedTuple):
    params_file: str
    parameters: dict[str, Any]  # which win over the file's
    remappings: list[tuple[str, str]]


def is_on(given: Given, name: str) -> bool:
    if given[name].lower() not in ("true", "1", "false", "0"):
        raise InputError(f"{name} is {given[name]!r}; give true or false")
    return given[name].lower() in ("true", "1")


def tf_remappings(given: Given) -> list[tuple[str, str]]:
    return [("/tf", "tf"), ("/tf_static", "tf_static")] if is_on(given, "namespaced_tf") else []


def localizer_plan(given: Given) -> Plan:
    parameters: dict[str, Any] = {
        "map_path": os.path.expanduser(given["map"]),
        "initial_pose": given["initial_pose"],
        "scan_topics": given["scan"],
    }
    parameters = {name: text for name, text in parameters.items() if text}
    for name in ("use_sim_time", "amcl_interface", "save_pose"):
        if given.get(name):
            parameters[name] = is_on(given, name)
    remappings = [("points", given["points"]), ("odom", given["odom"]), *tf_remappings(given)]
    return Plan(_params_file(given), parameters, remappings)


def _params_file(given: Given) -> str:
    """Launch files share their arguments, so `params_file` may be Nav2's, with AMCL's settings under our name."""
    path = os.path.expanduser(given["localizer_params_file"] or given["params_file"])
    if path and given["name"] == "amcl" and not given["localizer_params_file"]:
        sections = [section for section in read_sections(path) if section.pattern.endswith("/amcl")]
        if any(entry.name in _OF_AMCL for section in sections for entry in section.entries):
            return ""
    return path


def nav2_plan(given: Given) -> tuple[Plan, str, list[str]]:
    """Also the map server's file, if one is to start, and the nodes for the lifecycle manager."""
    plan, grid = localizer_plan(given), os.path.expanduser(given["grid"] or given["map"])
    if not is_on(given, "map_server"):
        grid = ""
    elif grid and not grid.lower().endswith((".yaml", ".yml")):
        raise InputError(
            f"Nav2's costmaps need a grid, and {grid} is not one; add grid:=map.yaml, which `registration-ros map` "
            "writes beside its cloud, or map_server:=false"
        )
    elif grid and not os.path.isfile(grid):
        raise InputError(f"there is no file {grid}; check the path")
    if not given["map"]:
        plan.parameters["map_topic"] = "map"
    managed = ["map_server"] if grid else []
    if is_on(given, "managed"):
        plan.parameters["autostart"] = False
        managed.append(given["name"])
    return plan, grid, managed


def replay_plan(given: Given, namespace: str) -> tuple[Plan, list[str]]:
    """The topics and frames that `localize` would choose, and the arguments of `play`."""
    from registration_ros.io.bag import Bag
    from registration_ros.replay.survey import Survey
    from registration_ros.replay.topics import choose

    plan = localizer_plan(given)
    settings = _asked_settings(given, plan, full_name(namespace, given["name"]))
    with Bag(given["bag"]) as bag:
        survey = Survey(bag)
        _forget_other_vehicles(survey, namespace)
        chosen = choose(survey, settings)
        sensor = bag.topics[(chosen.cloud_topics + chosen.scan_topics)[0]]
        other_clock = abs(survey.glimpse(sensor).lead_ns) > _OTHER_CLOCK_NS and not chosen.restamp
        names = _published_names(survey, chosen, given, namespace)

    parameters = plan.parameters | {"use_sim_time": True, "save_pose": False, "base_frame_id": chosen.base_frame_id}
    parameters["incident_megabytes"] = 0.0  # or a replay's incidents would push the vehicle's own out
    for name, value in dataclasses.asdict(chosen).items():
        if name.endswith("_topics") and value:
            parameters[name] = [names[topic] for topic in value]
        elif name.endswith("_topic") and value:
            parameters[name] = names[value]
    play = ["play", str(bag.path), "--rate", given["rate"], "--delay", given["delay"], "--wait-for", given["name"]]
    play += ["--loop"] if is_on(given, "loop") else []
    play += ["--clock-from", sensor.name] if other_clock else []
    play += ["--without-frame", chosen.global_frame_id] if chosen.global_frame_id != chosen.odom_frame_id else []
    play += [f"--topic={topic}:={name}" for topic, name in names.items()]
    return Plan(plan.params_file, parameters, tf_remappings(given)), play


def _asked_settings(given: Given, plan: Plan, node: str) -> Settings:
    from registration_ros.io.parameters import read_node_arguments

    space, _, name = node.rpartition("/")
    arguments = ["--ros-args", "-r", f"__ns:={space or '/'}", "-r", f"__node:={name}"]
    arguments += ["--params-file", plan.params_file] if plan.params_file else []
    settings = read_node_arguments(arguments).configuration.localizer
    asked = {name: value for name, value in plan.parameters.items() if name in settings.definitions()}
    for argument, setting in (("points", "cloud_topics"), ("odom", "odom_topic")):
        if given[argument] != LOCALIZER[argument][0] and not getattr(settings, setting):
            asked[setting] = given[argument]
    return settings.updated(asked)


def _forget_other_vehicles(survey: Survey, namespace: str) -> None:
    """Where the bag has sensors in the namespace, the sensors and odometry outside it are not on offer."""
    from registration_ros.replay.survey import CLOUD, ODOMETRY, SCAN

    def is_inside(topic: str) -> bool:
        return full_name(topic).startswith(full_name(namespace) + "/")

    if any(is_inside(topic.name) for topic in survey.of_type(CLOUD, SCAN)):
        for topic in survey.of_type(CLOUD, SCAN, ODOMETRY):
            if not is_inside(topic.name):
                del survey.bag.topics[topic.name]


def _published_names(survey: Survey, chosen: Settings, given: Given, namespace: str) -> dict[str, str]:
    """Relative to the namespace.

    Left out are drive commands, which a real vehicle might obey, and what would be mistaken for the node's own topics.
    """
    tf = "" if is_on(given, "namespaced_tf") else "/"
    names = dict.fromkeys(survey.tf_topics, f"{tf}tf") | dict.fromkeys(survey.static_topics, f"{tf}tf_static")
    used = {*chosen.cloud_topics, *chosen.scan_topics}
    used |= {value for name, value in dataclasses.asdict(chosen).items() if name.endswith("_topic")}
    for topic in sorted(survey.bag.topics.keys() - names.keys(), key=lambda topic: (topic not in used, topic)):
        name = full_name(topic).removeprefix(full_name(namespace) + "/").lstrip("/")
        mistaken = name in ("clock", "tf", "tf_static", "odom", "imu", *names.values()) or "cmd_vel" in name
        if topic in used or not (mistaken or name.startswith(f"{given['name']}/")):
            names[topic] = name
    return names
