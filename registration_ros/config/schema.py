"""How a setting is declared and checked."""

from __future__ import annotations

import dataclasses
import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from registration_ros.errors import InputError

Group = TypeVar("Group", bound="SettingsGroup")
_TRUTH = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(
    ("false", "no", "n", "off"), False
)  # as in ROS


@dataclasses.dataclass(frozen=True)
class Definition:
    default: Any
    help: str
    limits: tuple[float, float] | None = None
    item: type | None = None  # of a list setting, which is held as a tuple
    live: bool = True  # may change while the node runs
    check: Callable[[Any], object] | None = None  # raises InputError

    def convert(self, name: str, value: Any) -> Any:
        if self.item is None:
            value = _scalar(name, value, type(self.default))
        else:
            if isinstance(value, str):
                value = value.replace(",", " ").replace(";", " ").split() if self.item is float else [value]
            if not isinstance(value, Iterable) or isinstance(value, Mapping):
                raise InputError(f"{name} must be a list, such as [a, b], not {value!r}")
            # ROS cannot type an empty list, so [""] is how its users write one.
            value = tuple(_scalar(name, entry, self.item) for entry in value if entry != "")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise InputError(f"{name} is {value}; set it between {self.limits[0]} and {self.limits[1]}")
        if self.check:
            self.check(value)
        return value


def _scalar(name: str, value: Any, kind: type) -> Any:
    if kind is bool:
        if str(value).lower() in _TRUTH:
            return _TRUTH[str(value).lower()]
    elif kind is str:
        if isinstance(value, str) or type(value) is int:  # not a float: `ros2 param set` has made 1.1 of 1.10
            return str(value)
    elif not isinstance(value, bool):
        try:
            number = float(value)  # also text, since YAML reads 1e-3 as text
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if math.isfinite(number) and (kind is float or number.is_integer()):
            return kind(number)
    wanted = {bool: "true or false", str: "text in quotes", int: "a whole number", float: "a number"}[kind]
    raise InputError(f"{name} must be {wanted}, not {value!r}")


def definition_of(name: str, known: Mapping[str, Definition]) -> Definition:
    if name not in known:
        close = difflib.get_close_matches(str(name).lower(), known, 1)
        remedy = f"did you mean {close[0]}?" if close else "docs/parameters.md lists the known ones"
        raise InputError(f"unknown setting {name}; {remedy}")
    return known[name]


def setting(default: Any, help: str, limits: tuple[float, float] | None = None, **more: Any) -> Any:
    return dataclasses.field(default=default, metadata={"definition": Definition(default, help, limits, **more)})


@dataclasses.dataclass(frozen=True)
class SettingsGroup:
    """Base of a frozen dataclass whose fields are `setting`s. An instance is always valid."""

    def __post_init__(self) -> None:
        for name, definition in self.definitions().items():
            object.__setattr__(self, name, definition.convert(name, getattr(self, name)))

    @classmethod
    def definitions(cls) -> dict[str, Definition]:
        return {field.name: field.metadata["definition"] for field in dataclasses.fields(cls)}

    def updated(self: Group, values: Mapping[str, Any]) -> Group:
        known = self.definitions()
        for name in values:
            definition_of(name, known)
        return dataclasses.replace(self, **values)
