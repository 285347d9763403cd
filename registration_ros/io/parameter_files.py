"""The sections of a ROS parameter file, and which nodes they are for.

ROS's own parser needs ROS, refuses the lists [1, 2.5] and [], and makes the number 1.1 of `map_id: 1.10`. Here a value
stays text until its setting's type is known.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from registration_ros.errors import InputError
from registration_ros.io.reading import SMALL_FILE, parsing_yaml, reading

EVERY_NODE, HEADING = "/**", "ros__parameters"
NULL = "tag:yaml.org,2002:null"


class Entry(NamedTuple):
    name: str
    value: yaml.Node
    place: str  # for messages

    def text(self) -> str | list[str]:
        if self.value.tag == NULL:
            raise InputError(f"{self.name} has no value; give one, or delete it")
        if isinstance(self.value, yaml.ScalarNode):
            return str(self.value.value)
        if not all(isinstance(item, yaml.ScalarNode) for item in self.value.value):
            raise InputError(f"{self.name} must be one value or a flat list, such as [a, b]")
        return [item.value for item in self.value.value]


class Section(NamedTuple):
    pattern: str  # a node's full name, in which * stands for one part and ** for any number
    entries: list[Entry]

    def matches(self, node: str) -> bool:
        wild = {"*": r"/\w+", "**": r"(/\w+)*"}
        parts = (wild.get(part, re.escape(f"/{part}")) for part in self.pattern.split("/")[1:])
        return re.fullmatch("".join(parts), node) is not None


def full_name(*parts: str) -> str:
    return "/" + "/".join(filter(None, "/".join(parts).split("/")))


def read_sections(path: str | Path) -> list[Section]:
    """In the file's order. Bare `name: value` lines are for every node."""
    with reading(path, SMALL_FILE) as file, parsing_yaml(path):
        documents = [tree for tree in yaml.compose_all(file.read_bytes(), yaml.SafeLoader) if tree.tag != NULL]
    walk = _Walk(path)
    sections: list[Section] = []
    for tree in documents:
        items = list(walk.items(tree))
        if any(isinstance(item.value, yaml.MappingNode) for item in items):
            sections += walk.sections(items, "/")
        else:
            sections.append(Section(EVERY_NODE, items))
    return sections


class _Walk:
    def __init__(self, path: str | Path) -> None:
        self._path = path
        self._seen: set[int] = set()

    def items(self, tree: yaml.Node) -> Iterator[Entry]:
        where = f"{self._path} line {tree.start_mark.line + 1}"
        if tree.tag == NULL:  # everything under it is commented out
            return
        if not isinstance(tree, yaml.MappingNode) or not all(isinstance(k, yaml.ScalarNode) for k, _ in tree.value):
            raise InputError(f"{where}: write `name: value` lines, with a space after each colon")
        if id(tree) in self._seen:
            raise InputError(f"{where}: ROS takes no aliases; write these lines out in each place")
        self._seen.add(id(tree))
        for key, value in tree.value:
            yield Entry(key.value, value, f"{self._path} line {key.start_mark.line + 1}")

    def sections(self, items: list[Entry], above: str) -> Iterator[Section]:
        for name, value, place in items:
            if name == HEADING:
                if above == "/":
                    raise InputError(f"{place}: {HEADING} must stand under `{EVERY_NODE}:` or a node's name; indent it")
                yield Section(above, list(self._entries(value, "")))
            elif difflib.get_close_matches(name.lower(), [HEADING], 1, 0.8):
                raise InputError(f"{place}: write `{HEADING}:`, which has two underscores, in place of {name}")
            elif isinstance(value, yaml.MappingNode) or value.tag == NULL:
                yield from self.sections(list(self.items(value)), full_name(above, name))
            else:
                raise InputError(
                    f"{place}: {name} is outside {HEADING}; indent it under a node's name and `{HEADING}:`"
                )

    def _entries(self, tree: yaml.Node, prefix: str) -> Iterator[Entry]:
        for entry in self.items(tree):
            if isinstance(entry.value, yaml.MappingNode):
                yield from self._entries(entry.value, f"{prefix}{entry.name}.")
            else:
                yield entry._replace(name=prefix + entry.name)
