"""A recording of any kind, as serialized messages in time order. No type definitions are needed."""

from __future__ import annotations

import contextlib
import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from registration_ros.errors import InputError, line_for
from registration_ros.io.reading import read_yaml
from registration_ros.io.storage import mcap_file, ros1_file, sqlite_file
from registration_ros.io.storage.base import END, Message, Storage, Topic, in_time_order
from registration_ros.io.storage.zstd import zstd

_READERS: dict[bytes, type[Storage]] = {
    mcap_file.MAGIC: mcap_file.McapFile,
    ros1_file.MAGIC: ros1_file.Ros1File,
    sqlite_file.MAGIC: sqlite_file.SqliteFile,
}
_ZSTD = b"\x28\xb5\x2f\xfd"
_FILE_NAME = re.compile(r"[^.].*\.(mcap|db3|bag)(\.zstd|\.active)?", re.IGNORECASE)


class Bag:
    """A rosbag2 folder, or one MCAP, sqlite3 or ROS 1 file. Damage is logged, and kept in `notes`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.notes: list[str] = []
        self.topics: dict[str, Topic] = {}
        self._files: list[Storage] = []
        with contextlib.ExitStack() as self._resources:
            try:
                self._open_all(self._paths())
            except OSError as error:
                raise InputError(f"cannot read the bag {path}: {error.strerror}; check the path") from None
            for topic in (topic for file in self._files for topic in file.topics):
                known = self.topics.get(topic.name)
                self.topics[topic.name] = known._replace(count=known.count + topic.count) if known else topic
            if not any(topic.count for topic in self.topics.values()):
                raise InputError(f"the bag {path} holds no messages; record it again")
            self._resources = self._resources.pop_all()
        self._files.sort(key=lambda file: file.start_ns)
        self.start_ns, self.end_ns = self._files[0].start_ns, max(file.end_ns for file in self._files)

    def __enter__(self) -> Bag:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _note(self, path: Path, what: str) -> None:
        note = f"{path.name} {what}"
        if note not in self.notes:
            self.notes.append(note)
            logging.getLogger("registration_ros").warning("%s", note)

    def _paths(self) -> list[Path]:
        folder = self.path.parent if self.path.name == "metadata.yaml" else self.path
        if not folder.is_dir():
            return [self.path]
        # The metadata is written last, so a recording that was cut short has none.
        with contextlib.suppress(InputError, KeyError, TypeError):
            names = read_yaml(folder / "metadata.yaml")["rosbag2_bagfile_information"]["relative_file_paths"]
            if any((folder / Path(name).name).exists() for name in names):
                return [folder / Path(name).name for name in names]
        found = sorted(path for path in folder.iterdir() if _FILE_NAME.fullmatch(path.name) and path.is_file())
        if not found:
            inner = next(folder.glob("*/metadata.yaml"), None)
            remedy = f"try {inner.parent}" if inner else "name a rosbag2 folder, or a .mcap, .db3 or .bag file"
            raise InputError(f"there is no bag in {folder}; {remedy}")
        if len({re.sub(r"(_\d+)?\.(mcap|db3|bag).*", "", path.name) for path in found}) > 1:
            raise InputError(f"{folder} holds several bags; name one, such as {found[0]}")
        return [path for path in found if not (path.suffix == ".zstd" and path.with_suffix("") in found)]

    def _open_all(self, paths: list[Path]) -> None:
        for path in paths:
            try:
                self._files.append(self._open(path))
                self._resources.callback(self._files[-1].close)
            except Exception as error:  # each library has errors of its own for a damaged file
                if line_for(error):
                    raise
                cause = error.strerror if isinstance(error, OSError) else error
                if len(paths) == 1:
                    raise InputError(f"cannot read the bag {path}: {cause}; check the path and the file") from None
                self._note(path, f"cannot be read ({cause}); skipping it")

    def _open(self, path: Path) -> Storage:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a plain file")
        with path.open("rb") as file:
            start = file.read(16)
            if start.startswith(_ZSTD):
                plain = Path(self._resources.enter_context(tempfile.TemporaryDirectory()), path.stem)
                file.seek(0)
                with plain.open("wb") as copy, zstd.open(file) as packed, contextlib.suppress(EOFError):
                    shutil.copyfileobj(packed, copy)  # if that ends early, the copy is a file cut short
                return self._open(plain)
        for magic, reader in _READERS.items():
            if start.startswith(magic):
                return reader(path, lambda what: self._note(path, what))
        raise ValueError("it is not an MCAP, sqlite3 or ROS 1 bag" if start else "it is empty")

    def _read(self, file: Storage, names: Collection[str], start_ns: int, stop_ns: int) -> Iterator[Message]:
        ros2 = not any(topic.ros1 for topic in file.topics)
        try:
            for message in file.messages(names, start_ns, stop_ns):
                if ros2 and message[2][:1] != b"\0" and message[2][:4] == _ZSTD:  # compressed one by one
                    yield message[0], message[1], zstd.decompress(message[2])
                else:
                    yield message
        except Exception as error:
            if line_for(error):
                raise
            self._note(file.path, f"is damaged ({error}); skipping the rest of it")

    def messages(self, names: Collection[str], start_ns: int = 0, stop_ns: int = END) -> Iterator[Message]:
        """Those of these topics that were recorded from `start_ns` until before `stop_ns`."""
        names = frozenset(names)
        runs = [
            (file.start_ns, self._read(file, names, start_ns, stop_ns))
            for file in self._files
            if file.end_ns >= start_ns and file.start_ns < stop_ns
            if any(topic.count and topic.name in names for topic in file.topics)
        ]
        return runs[0][1] if len(runs) == 1 else in_time_order(runs)
