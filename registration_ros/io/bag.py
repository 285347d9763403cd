"""A recording of any kind, as serialized messages in time order. No type definitions are needed."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
from collections.abc import Collection, Iterator
from pathlib import Path

from registration_ros.errors import InputError, line_for
from registration_ros.io.bag_parts import check_follow_on, find_parts
from registration_ros.io.storage import mcap_file, ros1_file, sqlite_file
from registration_ros.io.storage.base import END, Message, Storage, Topic, in_time_order
from registration_ros.io.storage.expand import TooLarge, expand
from registration_ros.io.storage.packed_file import PackedFile, Scratch
from registration_ros.io.storage.zstd import zstd

LARGEST_MESSAGE = 1 << 30  # unpacked; 20 million points of 48 bytes
_READERS: dict[bytes, type[Storage]] = {
    mcap_file.MAGIC: mcap_file.McapFile,
    ros1_file.MAGIC: ros1_file.Ros1File,
    sqlite_file.MAGIC: sqlite_file.SqliteFile,
}
_ZSTD = b"\x28\xb5\x2f\xfd"
_LONG_SILENCE_NS = 10 * 10**9
_MOST_LATCHED = 1000  # messages


def _reader_for(start: bytes) -> type[Storage]:
    for magic, reader in _READERS.items():
        if start.startswith(magic):
            return reader
    raise ValueError("it is not an MCAP, sqlite3 or ROS 1 bag" if start else "it is empty")


class Bag:
    """A rosbag2 folder, or one MCAP, sqlite3 or ROS 1 file. Damage is logged, and kept in `notes`."""

    def __init__(self, path: str | Path) -> None:
        if not str(path).strip():
            raise InputError("the bag's path is empty; if it comes from a variable, set that")
        self.path = Path(path).expanduser()
        self.notes: list[str] = []
        self.topics: dict[str, Topic] = {}
        self._files: list[Storage] = []
        self._scratch = Scratch()
        with contextlib.ExitStack() as self._resources:
            try:
                self._open_all(find_parts(self.path, self._note))
            except OSError as error:
                raise InputError(f"cannot read the bag {path}: {error.strerror}; check the path") from None
            for topic in (topic for file in self._files for topic in file.topics):
                known = self.topics.get(topic.name)
                self.topics[topic.name] = known._replace(count=known.count + topic.count) if known else topic
            if not any(topic.count for topic in self.topics.values()):
                raise InputError(f"the bag {path} holds no messages; record it again")
            self._files = [file for file in self._files if file.start_ns <= file.end_ns]
            self._files.sort(key=lambda file: (file.start_ns, file.end_ns))
            if not (self.path / "metadata.yaml").exists():
                check_follow_on(self._files)
            self.start_ns, self.end_ns = self._start(), max(file.end_ns for file in self._files)
            self._resources = self._resources.pop_all()

    def __enter__(self) -> Bag:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _note(self, path: Path, what: str) -> None:
        note = f"{path.name} {what}"
        if note not in self.notes:
            self.notes.append(note)
            logging.getLogger("registration_ros").warning("%s", note)

    def _open_all(self, paths: list[Path]) -> None:
        for path in reversed(paths):  # so that of compressed parts, the first is the one left unpacked
            try:
                self._files.insert(0, self._open(path))
                self._resources.callback(self._files[0].close)
            except Exception as error:  # each library has errors of its own for a damaged file
                if line_for(error):
                    raise
                cause = error.strerror if isinstance(error, OSError) else error
                if len(paths) == 1:
                    raise InputError(f"cannot read the bag {path}: {cause}; check the path and the file") from None
                self._note(path, f"{f'cannot be read ({cause})' if path.exists() else 'is missing'}; skipping it")

    def _open(self, path: Path) -> Storage:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a plain file")
        with path.open("rb") as file:
            start, report = file.read(16), functools.partial(self._note, path)
        if start.startswith(_ZSTD):
            return PackedFile(path, report, _reader_for, self._scratch)
        return _reader_for(start)(path, report)

    def _start(self) -> int:
        """Latched messages may be recorded long before all else, such as at 0, before a simulated clock first ticks."""
        start_ns = last_ns = self._files[0].start_ns
        seen: dict[str, int] = {}
        for time_ns, name, _ in itertools.islice(self._merged(self.topics.keys(), 0, END), _MOST_LATCHED):
            if time_ns - last_ns > _LONG_SILENCE_NS:
                start_ns = time_ns
            streaming = seen.setdefault(name, time_ns) < time_ns and not name.endswith("tf_static")
            if time_ns and (streaming or self.topics[name].type.startswith("sensor_msgs/")):
                break
            last_ns = time_ns
        return start_ns

    def _read(self, file: Storage, names: Collection[str], start_ns: int, stop_ns: int) -> Iterator[Message]:
        ros2 = not any(topic.ros1 for topic in file.topics)
        try:
            for message in file.messages(names, start_ns, stop_ns):
                if not (ros2 and message[2][:1] != b"\0" and message[2][:4] == _ZSTD):
                    yield message
                    continue
                try:  # they are compressed one by one
                    content, whole = expand(zstd.ZstdDecompressor, message[2], LARGEST_MESSAGE)
                except zstd.ZstdError:
                    whole = False
                if whole:
                    yield message[0], message[1], content
                else:
                    self._note(file.path, f"has damaged messages on {message[1]}; skipping them")
        except TooLarge as error:
            raise InputError(f"{file.path}: {error}; check that it is the right file") from None
        except Exception as error:
            if line_for(error):
                raise
            self._note(file.path, f"is damaged ({error}); skipping the rest of it")

    def _merged(self, names: Collection[str], start_ns: int, stop_ns: int) -> Iterator[Message]:
        runs = [
            (file.start_ns, self._read(file, names, start_ns, stop_ns))
            for file in self._files
            if file.end_ns >= start_ns and file.start_ns < stop_ns
            if any(topic.count and topic.name in names for topic in file.topics)
        ]
        return runs[0][1] if len(runs) == 1 else in_time_order(runs)

    def messages(self, names: Collection[str], start_ns: int = 0, stop_ns: int = END) -> Iterator[Message]:
        """Those of these topics that were recorded from `start_ns` until before `stop_ns`.

        What was recorded long before the bag's start counts as recorded at it.
        """
        if not self._files[0].start_ns < self.start_ns or not start_ns <= self.start_ns < stop_ns:
            return self._merged(frozenset(names), max(start_ns, self.start_ns), stop_ns)
        found = self._merged(frozenset(names), 0, stop_ns)
        return ((max(time_ns, self.start_ns), name, raw) for time_ns, name, raw in found)
