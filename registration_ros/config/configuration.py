"""All that a parameter file can set: the localizer's settings and the node's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from registration_ros.config.node import NodeSettings
from registration_ros.config.schema import definition_of
from registration_ros.config.settings import Settings

DEFINITIONS = Settings.definitions() | NodeSettings.definitions()


def belongs_to_ros(name: str) -> bool:
    """Whether every node has this parameter."""
    return name.partition(".")[0] in ("use_sim_time", "start_type_description_service", "qos_overrides")


@dataclass(frozen=True)
class Configuration:
    localizer: Settings = field(default_factory=Settings)
    node: NodeSettings = field(default_factory=NodeSettings)

    def updated(self, values: Mapping[str, Any]) -> Configuration:
        for name in values:
            definition_of(name, DEFINITIONS)
        of_node = {name: value for name, value in values.items() if name in NodeSettings.definitions()}
        rest = {name: value for name, value in values.items() if name not in of_node}
        return Configuration(self.localizer.updated(rest), self.node.updated(of_node))
