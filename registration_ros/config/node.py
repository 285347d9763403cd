"""Settings that only the ROS node has. They share one parameter file with the localizer's."""

from __future__ import annotations

from dataclasses import dataclass

from registration_ros.config.schema import SettingsGroup, setting
from registration_ros.errors import InputError


def _reliability(name: str) -> None:
    if name not in ("auto", "reliable", "best_effort"):
        raise InputError(f"sensor_reliability is {name!r}; set it to auto, reliable or best_effort")


@dataclass(frozen=True)
class NodeSettings(SettingsGroup):
    autostart: bool = setting(True, "Configure and activate without a lifecycle manager.", live=False)
    tf_broadcast: bool = setting(True, "Publish the correction on /tf.")
    transform_tolerance: float = setting(0.2, "Post-date the correction by this many seconds.", (0.0, 10.0))
    tf_rate: float = setting(20.0, "Resend the correction this many times a second.", (1.0, 200.0), live=False)
    tf_hold: float = setting(
        2.0,
        "Once trust lapses, resend the last correction for this many seconds. Never one that is believed wrong.",
        (0.0, 60.0),
    )
    sensor_reliability: str = setting(
        "auto",
        "QoS of the sensor topics: reliable, best_effort, or auto to follow their publishers.",
        live=False,
        check=_reliability,
    )
    save_pose: bool = setting(True, "Keep the last trusted pose in a file, and check it at the next start.", live=False)
    saved_pose_path: str = setting(
        "", "That file. Empty: one for each namespace and node name, under ROS_HOME.", live=False
    )
    map_topic: str = setting("", "With no `map_path`, take the map from this OccupancyGrid topic.", live=False)
    map_id: str = setting(
        "",
        "The map's name in the status, until the map changes. Empty: its file's name; for `map.pcd`, a folder or a "
        "topic, that folder's or topic's name and the start of the map's hash.",
    )
    map_folder: str = setting("", "Each saved map gets a new, dated folder in this one. Empty: `maps` under ROS_HOME.")
    map_memory: float = setting(
        1000.0,
        "With no prior map, save the map and stop mapping once it takes this many MB. 0: only track.",
        (0.0, 1e6),
        live=False,
    )
    incident_folder: str = setting(
        "", "Each incident gets a new, dated folder in this one. Empty: `incidents` under ROS_HOME.", live=False
    )
    incident_megabytes: float = setting(
        1000.0, "The oldest incidents are deleted beyond this many MB. 0: record nothing.", (0.0, 1e6), live=False
    )
    amcl_interface: bool = setting(False, "Also offer AMCL's `amcl_pose` topic and its other services.", live=False)
