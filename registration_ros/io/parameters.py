"""The node's parameter YAML, for the commands that run without the node."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from registration_ros.config.node import NodeSettings
from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.reading import read_yaml

_NODE, _SECTION = "localizer", "ros__parameters"
_EVERY_NODES = ("use_sim_time", "qos_overrides", "start_type_description_service")


def _sections(tree: dict[Any, Any], name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if key == _SECTION:
            yield name, value or {}
        elif isinstance(value, dict) and depth < 8:
            yield from _sections(value, f"{name}/{str(key).strip('/')}", depth + 1)


def _values(tree: dict[Any, Any]) -> dict[Any, Any]:
    sections = list(_sections(tree))
    if not sections:
        if any(isinstance(value, dict) for value in tree.values()):
            raise InputError(f"the settings must stand under `/**:` and `{_SECTION}:`, which has two underscores")
        return tree
    ours = [section for section in sections if fnmatch.fnmatch(_NODE, section[0].rpartition("/")[2])]
    named = [name for name, _ in ours or sections if "*" not in name]
    if len(set(named)) > 1:
        raise InputError(f"there are settings for {', '.join(named)}; keep one of them, named {_NODE} or /**")
    values: dict[Any, Any] = {}
    for name, section in ours or sections:
        if not isinstance(section, dict):
            raise InputError(f"{_SECTION} of {name} must hold `name: value` lines, with a space after each colon")
        values |= section
    for key, value in tree.items():
        for stray in (key, *(value if isinstance(value, dict) else ())):
            if stray in Settings.definitions():
                raise InputError(f"{stray} is outside {_SECTION}; indent it further")
    return values


def read_settings(path: str | Path) -> Settings:
    """The localizer's settings. Those that only the node has are checked, and left."""
    tree = read_yaml(path)
    try:
        values = {name: value for name, value in _values(tree).items() if str(name).split(".")[0] not in _EVERY_NODES}
        NodeSettings().updated({name: values.pop(name) for name in NodeSettings.definitions() if name in values})
        return Settings().updated(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def settings_yaml(settings: Settings) -> str:
    """A parameter file for the node or for --config. Empty lists are left out, since ROS cannot type them."""
    values = {name: value for name, value in dataclasses.asdict(settings).items() if value != ()}
    return yaml.safe_dump({"/**": {_SECTION: values}}, sort_keys=False, default_flow_style=False)
