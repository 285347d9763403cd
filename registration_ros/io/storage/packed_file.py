"""A file that rosbag2 compressed as a whole. Its reader needs to seek, so it is unpacked while it is in use."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from registration_ros.errors import InputError
from registration_ros.io.storage.base import CUT_SHORT, Message, Storage
from registration_ros.io.storage.zstd import zstd

_STEP = 1 << 17  # one block of zstd, so that damage costs no more than it must
_ANY_RATIO_BELOW, _GREATEST_RATIO = 1 << 28, 1000  # sensor data packs by less than ten

ReaderFor = Callable[[bytes], type[Storage]]  # by a file's first bytes


class Scratch:
    """The unpacked copies of a bag's parts: those that are being read, and the one read last."""

    def __init__(self) -> None:
        self.parts: list[PackedFile] = []

    def make_room(self) -> None:
        for part in [part for part in self.parts if not part.readers]:
            part.close()


class PackedFile(Storage):
    def __init__(self, path: Path, report: Callable[[str], None], reader_for: ReaderFor, scratch: Scratch) -> None:
        super().__init__(path, report)
        self.readers = 0
        self._reader_for, self._scratch = reader_for, scratch
        self._resources = contextlib.ExitStack()
        self._copy: Storage | None = None
        copy = self._unpacked()
        self.topics, self.start_ns, self.end_ns = copy.topics, copy.start_ns, copy.end_ns

    def messages(self, names: Collection[str], start_ns: int, stop_ns: int) -> Iterator[Message]:
        self.readers += 1
        try:
            yield from self._unpacked().messages(names, start_ns, stop_ns)
        finally:
            self.readers -= 1

    def close(self) -> None:
        self._copy = None
        self._resources.close()

    def _unpacked(self) -> Storage:
        if self._copy is None:
            self._scratch.make_room()
            with contextlib.ExitStack() as resources, zstd.open(self.path) as packed:
                reader = self._reader_for(packed.peek(16))
                with _room_for(self.path):
                    plain = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="bag_")), "part")
                    self._unpack(packed, plain)
                self._copy = reader(plain, self.report)
                resources.callback(self._copy.close)
                self._scratch.parts.append(self)
                resources.callback(self._scratch.parts.remove, self)
                self._resources = resources.pop_all()
        return self._copy

    def _unpack(self, packed: zstd.ZstdFile, plain: Path) -> None:
        limit = max(_ANY_RATIO_BELOW, _GREATEST_RATIO * self.path.stat().st_size)
        with plain.open("wb") as copy:
            try:
                while block := packed.read1(_STEP):
                    if copy.write(block) and copy.tell() > limit:
                        raise InputError(f"{self.path} unpacks to over {limit:,} bytes, the limit for its size")
            except EOFError:
                self.report(CUT_SHORT)
            except zstd.ZstdError as error:
                self.report(f"is damaged ({error}); reading what came before")


@contextlib.contextmanager
def _room_for(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot unpack {path} into {tempfile.tempdir or 'a temporary folder'}: {error.strerror}; "
            "set TMPDIR to a folder with room for two unpacked parts"
        ) from None
