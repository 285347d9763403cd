"""Command-line parameters as people type them, put into the form that ROS's parser insists on."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

import yaml

from registration_ros.errors import InputError
from registration_ros.io.reading import SMALL_FILE, reading

_INT, _FLOAT, _TEXT, _MAP, _NULL = (f"tag:yaml.org,2002:{name}" for name in ("int", "float", "str", "map", "null"))
_SECTION = "ros__parameters"


def for_ros(arguments: Sequence[str], scratch: Path) -> list[str]:
    """ROS refuses the lists [1, 2.5] and []. It still decides which section of a file is for which node."""
    mended = list(arguments)
    for index, (flag, value) in enumerate(itertools.pairwise(arguments), 1):
        if flag == "--params-file":
            with reading(value, SMALL_FILE) as file:
                text, mended[index] = _checked(value, file.read_bytes()), str(scratch / f"{index}_{file.name}")
            Path(mended[index]).write_text(text, encoding="utf-8")
        elif flag in ("-p", "--param") and ":=[" in value:
            name, _, items = value.partition(":=")
            mended[index] = f"{name}:={_checked(name, items.encode())}"
    return mended


def _checked(name: str, text: bytes) -> str:
    try:
        return _mended(text)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise InputError(f"{name} is not valid YAML; mend this: {cause}") from None


def _mended(text: bytes) -> str:
    document = yaml.compose(text) or yaml.MappingNode(_MAP, [])
    _mend(document, set())
    if isinstance(document, yaml.MappingNode) and all(value.tag != _MAP for _, value in document.value):
        for key in (_SECTION, "/**"):  # bare `name: value` lines, as --config takes them
            document = yaml.MappingNode(_MAP, [(yaml.ScalarNode(_TEXT, key), document)])
    mended = yaml.serialize(document, allow_unicode=True, width=1 << 20)
    if isinstance(document, yaml.MappingNode) and _SECTION not in mended:
        raise InputError(f"the settings must stand under `/**:` and `{_SECTION}:`, which has two underscores")
    return mended


def _mend(node: yaml.Node, seen: set[int]) -> None:
    if id(node) in seen:  # an alias
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for index, (key, value) in enumerate(node.value):
            if value.tag == _NULL and key.value == _SECTION:  # everything under it is commented out
                node.value[index] = key, yaml.MappingNode(_MAP, [])
            elif value.tag == _NULL and not value.value:
                raise InputError(f"line {key.start_mark.line + 1}: {key.value} has no value; give one, or delete it")
            _mend(value, seen)
    elif isinstance(node, yaml.SequenceNode):
        if not node.value:
            node.value = [yaml.ScalarNode(_TEXT, "", style='"')]
        elif any(item.tag != _INT for item in node.value):
            for item in node.value:
                if item.tag == _INT:
                    item.tag, item.value = _FLOAT, f"{item.value}.0"
