"""The settings that parameter files and a command line give to one node. The node and `--config` share this."""

from __future__ import annotations

import dataclasses
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from registration_ros.config.configuration import DEFINITIONS, Configuration, belongs_to_ros
from registration_ros.config.schema import definition_of
from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.parameter_files import EVERY_NODE, HEADING, NULL, Entry, Section, full_name, read_sections
from registration_ros.io.reading import parsing_yaml

NODE_NAME = "localizer"
_ASSIGNMENT = re.compile(r"(?:(\w+):)?([^:\s]+):=(.*)", re.DOTALL)  # [node:]name:=value
_log = logging.getLogger("registration_ros")


class NodeArguments(NamedTuple):
    node: str  # its full name, once remapped
    configuration: Configuration
    for_ros: list[str]  # the same arguments, less the settings


def read_node_arguments(arguments: Sequence[str]) -> NodeArguments:
    """Takes `--params-file` and `-p` out of a ROS command line. The last value given for a setting holds."""
    rest, given, inside, words = [], [], False, iter(arguments)
    for word in words:
        inside = word == "--ros-args" or (inside and word != "--")
        if word not in ("--params-file", "-p", "--param"):
            rest.append(word)
        elif inside:
            given.append((word, next(words, "")))
        else:
            raise InputError(f"{word} must follow --ros-args")
    name = _remapped(rest, ("__node", "__name"), NODE_NAME) or NODE_NAME
    node = full_name(_remapped(rest, ("__ns",), name), name)
    entries: dict[str, Entry] = {}
    for flag, value in given:
        source, sections = (value, read_sections(value)) if flag == "--params-file" else (flag, [_assigned(value)])
        entries |= _entries_for(node, sections, source)
    configuration = _configuration(entries)
    for entry in entries.values():
        if belongs_to_ros(entry.name):
            rest += ["--ros-args", "-p", f"{entry.name}:={entry.text()}"]
    return NodeArguments(node, configuration, rest)


def read_settings(path: str | Path, node: str | None = None) -> Settings:
    """What `node` would take from a file; by default, the one localizer that the file is for."""
    sections = read_sections(path)
    node = full_name(node) if node else _only_localizer(sections, path)
    if sections and not any(section.matches(node) for section in sections):
        raise InputError(
            f"{path} has no section for {node}, only for {_patterns(sections)}; name yours {EVERY_NODE}, or give --node"
        )
    return _configuration(_entries_for(node, sections, path)).localizer


def settings_yaml(settings: Settings) -> str:
    """A parameter file for the node or for --config. Empty lists are left out, since ROS cannot type them."""
    values = {name: value for name, value in dataclasses.asdict(settings).items() if value != ()}
    return yaml.safe_dump({EVERY_NODE: {HEADING: values}}, sort_keys=False, default_flow_style=False)


def _remapped(arguments: list[str], names: tuple[str, ...], node: str) -> str:
    """In ROS, the first rule that fits holds."""
    rules = filter(None, map(_ASSIGNMENT.fullmatch, arguments))
    return next((rule[3] for rule in rules if rule[2] in names and rule[1] in (None, node)), "")


def _assigned(text: str) -> Section:
    if not (rule := _ASSIGNMENT.fullmatch(text)):
        raise InputError(f"-p {text} is not a setting; write -p name:=value")
    with parsing_yaml(f"-p {text}"):
        value = yaml.compose(rule[3], yaml.SafeLoader) or yaml.ScalarNode(NULL, "")
    return Section(full_name(rule[1] or EVERY_NODE), [Entry(rule[2], value, "-p")])


def _patterns(sections: Iterable[Section]) -> str:
    return ", ".join(dict.fromkeys(section.pattern for section in sections))


def _has_settings(section: Section) -> bool:
    return any(entry.name in DEFINITIONS for entry in section.entries)


def _is_a_localizers(section: Section, node: str) -> bool:
    """Other nodes have a `max_range` or a `base_frame_id` too, so such names alone prove nothing."""
    if section.pattern.rpartition("/")[2] in (NODE_NAME, node.rpartition("/")[2], "*", "**"):
        return _has_settings(section)
    names = {entry.name for entry in section.entries if not belongs_to_ros(entry.name)}
    return "map_path" in names and names <= DEFINITIONS.keys()


def _only_localizer(sections: list[Section], path: str | Path) -> str:
    nodes = []
    for section in sections:
        name = re.sub(r"/\*$", f"/{NODE_NAME}", re.sub(r"/\*\*$", "/*", section.pattern))
        if name.endswith(f"/{NODE_NAME}"):
            nodes.append(name.replace("/**", "").replace("*", "robot"))
    ours = [section for section in sections if _has_settings(section) and any(map(section.matches, nodes))]
    for node in nodes or [full_name(NODE_NAME)]:
        if all(section.matches(node) for section in ours):
            return node
    raise InputError(
        f"{path} has settings for {_patterns(ours)}, and no node takes them all; "
        f"keep one vehicle's, or choose with --node {max(nodes, key=len)}"
    )


def _entries_for(node: str, sections: list[Section], source: str | Path) -> dict[str, Entry]:
    """ROS passes over a section for another name in silence, though that is most often a namespace forgotten."""
    own = [section for section in sections if section.matches(node)]
    if others := [section for section in sections if not section.matches(node) and _is_a_localizers(section, node)]:
        addressed = {section.pattern for section in own if _has_settings(section)}
        by_name = any(section.pattern != EVERY_NODE for section in own)
        if not by_name and (not addressed or any(section.pattern.count("/") == 1 for section in others)):
            raise InputError(
                f"{source}: the settings for {_patterns(others)} do not reach this node; "
                f"name their section {EVERY_NODE} or {node}"
            )
        _log.info("%s: this node is %s, so the settings for %s are not used", source, node, _patterns(others))
    elif sections and not own:
        _log.info("%s has no section for %s", source, node)
    return {entry.name: entry for section in own for entry in section.entries}


def _configuration(entries: dict[str, Entry]) -> Configuration:
    values = {}
    for entry in entries.values():
        try:
            text = entry.text()
            if not belongs_to_ros(entry.name):
                values[entry.name] = definition_of(entry.name, DEFINITIONS).convert(entry.name, text)
        except InputError as error:
            raise InputError(f"{entry.place}: {error}") from None
    return Configuration().updated(values)
