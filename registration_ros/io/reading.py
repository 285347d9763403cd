"""Opening the files that users name, with one line for whatever is wrong."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from registration_ros.errors import InputError

SMALL_FILE = 1 << 20


@contextlib.contextmanager
def reading(path: str | Path, largest: int) -> Iterator[Path]:
    """The path of a file of at most `largest` bytes. Failures to read it within the block become InputError."""
    if not str(path).strip():
        raise InputError("a file's path is empty; if it comes from a variable, set that")
    try:
        file = Path(path).expanduser()
        size = file.stat().st_size
        if not file.is_file():
            raise InputError(f"{path} is not a file; name the file itself")
        if size > largest:
            raise InputError(f"{path} has {size:,} bytes and the limit is {largest:,}; check that it is the right file")
        yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}; check the path and the file") from None


def digest(path: Path, prefix: str = "") -> str:
    """A hash of the file's content. Saved poses hold it, so it must stay as it is."""
    total = hashlib.sha256(prefix.encode())
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()[:32]


@contextlib.contextmanager
def parsing_yaml(source: str | Path) -> Iterator[None]:
    """A parser's errors within the block become InputError."""
    import yaml

    try:
        yield
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where, problem = f" at line {mark.line + 1}" if mark else "", getattr(error, "problem", "save it as UTF-8")
        raise InputError(
            f"{source} is not valid YAML{where} ({problem}); indent with spaces, and start a title with #"
        ) from None


def read_yaml(path: str | Path) -> dict[Any, Any]:
    import yaml

    with reading(path, SMALL_FILE) as file, parsing_yaml(path):
        content = yaml.safe_load(file.read_bytes())
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must hold `name: value` lines, with a space after each colon")
    return content or {}
