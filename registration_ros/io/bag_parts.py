"""Which files make up a recording, and which of them are missing."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from registration_ros.errors import InputError
from registration_ros.io.reading import read_yaml
from registration_ros.io.storage.base import Storage

_FILE_NAME = re.compile(r"([^.].*)\.(mcap|db3|bag)(\.zstd|\.active)?", re.IGNORECASE)
_TIME = r"\d{4}[-_]\d\d[-_]\d\d[-_T]\d\d[-_:]\d\d[-_:]\d\d"
_LONGEST_HANDOVER_NS = 10 * 10**9  # from the end of one part to the start of the next


class _Name(NamedTuple):
    series: str  # what the parts of one recording have in common
    number: int | None
    time: str  # ROS 1 puts each part's own in its name


def _name(path: Path) -> _Name:
    found = _FILE_NAME.fullmatch(path.name)
    stem = found[1] if found else path.name
    time = "".join(re.findall(_TIME, stem)[-1:])
    stem = stem.replace(time, "*") if time else stem
    number = re.search(r"_(\d{1,9})$", stem)
    return _Name(stem[: number.start()], int(number[1]), time) if number else _Name(stem, None, time)


def _listed(folder: Path) -> list[Path]:
    """The metadata is written last, so a recording that was cut short has none."""
    with contextlib.suppress(InputError, KeyError, TypeError):
        names = read_yaml(folder / "metadata.yaml")["rosbag2_bagfile_information"]["relative_file_paths"]
        listed = list(dict.fromkeys(folder / Path(name).name for name in names))
        if any(path.exists() for path in listed):
            return listed
    return []


def _several(folder: Path, example: Path) -> InputError:
    return InputError(f"{folder} holds several bags; name one, such as {example}")


def find_parts(path: Path, note: Callable[[Path, str], None]) -> list[Path]:
    folder = path.parent if path.name == "metadata.yaml" else path
    if not folder.is_dir():
        return [path]
    found = sorted(file for file in folder.iterdir() if _FILE_NAME.fullmatch(file.name) and file.is_file())
    parts = _listed(folder)
    if parts:
        for file in found:
            if file not in parts and not {file.with_name(f"{file.name}.zstd"), file.with_suffix("")} & set(parts):
                same = [_name(part).number for part in parts if _name(part).series == _name(file).series]
                belongs = same and _name(file).number not in (None, *same)
                note(file, f"is not listed in metadata.yaml; {'reading it too' if belongs else 'leaving it out'}")
                parts += [file] if belongs else []
    else:
        parts = [file for file in found if not (file.suffix == ".zstd" and file.with_suffix("") in found)]
        _check_series(folder, parts)
    numbered = sorted((number, part) for part in parts if (number := _name(part).number) is not None)
    for (before, part), (after, _) in itertools.pairwise(numbered):
        if after > before + 1:
            missing = f"part {before + 1} is" if after == before + 2 else f"parts {before + 1} to {after - 1} are"
            note(part, f"is followed by a gap: {missing} missing")
    return [part for _, part in numbered] if len(numbered) == len(parts) else parts


def _check_series(folder: Path, parts: list[Path]) -> None:
    if not parts:
        inner = next(folder.glob("*/metadata.yaml"), None)
        remedy = f"try {inner.parent}" if inner else "name a rosbag2 folder, or a .mcap, .db3 or .bag file"
        raise InputError(f"there is no bag in {folder}; {remedy}")
    names = [_name(part) for part in parts]
    places = {name.time if name.number is None else name.number for name in names}
    if len({name.series for name in names}) > 1 or len(places) < len(parts):
        raise _several(folder, parts[0])


def check_follow_on(files: Sequence[Storage]) -> None:
    """Files in time order that differ only by the time in their names may as well be separate recordings."""
    for one, other in itertools.pairwise(files):
        a, b = _name(one.path), _name(other.path)
        if (
            a.time != b.time
            and None in (a.number, b.number)
            and abs(other.start_ns - one.end_ns) > _LONGEST_HANDOVER_NS
        ):
            raise _several(one.path.parent, one.path)
