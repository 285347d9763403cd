"""Command-line parameters as people type them, put into the form that ROS's parser insists on."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

import yaml

from registration_ros.errors import InputError
from registration_ros.io.reading import SMALL_FILE, reading

_INT, _FLOAT, _TEXT, _MAP = (f"tag:yaml.org,2002:{name}" for name in ("int", "float", "str", "map"))


def for_ros(arguments: Sequence[str], scratch: Path) -> list[str]:
    """ROS refuses the lists [1, 2.5] and []. It still decides which section of a file is for which node."""
    mended = list(arguments)
    for index, (flag, value) in enumerate(itertools.pairwise(arguments), 1):
        try:
            if flag == "--params-file":
                with reading(value, SMALL_FILE) as file:
                    text, mended[index] = _mended(file.read_bytes()), str(scratch / f"{index}_{file.name}")
                Path(mended[index]).write_text(text, encoding="utf-8")
            elif flag in ("-p", "--param") and ":=[" in value:
                name, _, items = value.partition(":=")
                mended[index] = f"{name}:={_mended(items.encode())}"
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{value} is not valid YAML; mend this: {' '.join(str(error).split())}") from None
    return mended


def _mended(text: bytes) -> str:
    document = yaml.compose(text) or yaml.MappingNode(_MAP, [])
    _mend_lists(document, set())
    if isinstance(document, yaml.MappingNode) and all(value.tag != _MAP for _, value in document.value):
        for key in ("ros__parameters", "/**"):  # bare `name: value` lines, as --config takes them
            document = yaml.MappingNode(_MAP, [(yaml.ScalarNode(_TEXT, key), document)])
    return yaml.serialize(document, allow_unicode=True, width=1 << 20)


def _mend_lists(node: yaml.Node, seen: set[int]) -> None:
    if id(node) in seen:  # an alias
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for _, value in node.value:
            _mend_lists(value, seen)
    elif isinstance(node, yaml.SequenceNode):
        if not node.value:
            node.value = [yaml.ScalarNode(_TEXT, "", style='"')]
        elif any(item.tag != _INT for item in node.value):
            for item in node.value:
                if item.tag == _INT:
                    item.tag, item.value = _FLOAT, f"{item.value}.0"
