"""MCAP files of either profile, as mcap.dev/spec defines them.

Messages are views into their chunk, so a depth camera's bag reads in 0.55 of rosbags' time and 0.7 of mcap's. Of a file
cut to 60 %, rosbags gives no message, and this 64 % of them.
"""

from __future__ import annotations

import collections
import operator
import struct
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame

from registration_ros.io.storage.base import CUT_SHORT, LARGEST_RECORD, Message, Storage, in_time_order
from registration_ros.io.storage.zstd import zstd

MAGIC = b"\x89MCAP0\r\n"
_END, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _CHUNK_INDEX, _STATISTICS, _DATA_END = 2, 3, 4, 5, 6, 8, 11, 15
_FOOTER = struct.Struct("<9xQ12x8s")
_RECORD, _MESSAGE_HEAD, _CHUNK_HEAD = struct.Struct("<BQ"), struct.Struct("<H4xQ8x"), struct.Struct("<QQQII")
_RUN_BYTES = 1 << 20
_DAMAGE = (ValueError, RuntimeError, struct.error, zstd.ZstdError)


class _Block(NamedTuple):
    """A run of whole records: one chunk, or messages outside any chunk."""

    first_ns: int
    last_ns: int
    offset: int
    size: int
    channels: Collection[int]  # empty if unknown


def _sized(body: memoryview, at: int) -> bytes:
    return bytes(body[at + 4 : at + 4 + struct.unpack_from("<I", body, at)[0]])


def _records(data: memoryview, in_chunk: bool = False) -> Iterator[tuple[int, memoryview]]:
    at, end = 0, len(data)
    while at + 9 <= end:
        opcode, size = _RECORD.unpack_from(data, at)
        body = data[at + 9 : at + 9 + size]
        at += 9 + size
        if opcode == _CHUNK and not in_chunk:
            yield from _records(_unpacked(body, at <= end), True)
        elif at <= end and opcode:
            yield opcode, body
        else:
            return


def _unpacked(chunk: memoryview, whole: bool) -> memoryview:
    _, _, size, checksum, length = _CHUNK_HEAD.unpack_from(chunk)
    compression, data = bytes(chunk[32 : 32 + length]), chunk[40 + length :]
    if size > LARGEST_RECORD:
        raise ValueError(f"a chunk claims {size:,} bytes")
    if compression == b"zstd":
        data = memoryview(zstd.ZstdDecompressor().decompress(data, size))
    elif compression == b"lz4":
        data = memoryview(lz4.frame.LZ4FrameDecompressor().decompress(data, size))
    elif compression:
        raise ValueError(f"unknown compression {compression[:20]!r}")
    if whole and (len(data) < size or (checksum and zlib.crc32(data[:size]) != checksum)):
        raise ValueError("a chunk fails its checksum")
    return data[:size]


class McapFile(Storage):
    def __init__(self, path: Path, report: Callable[[str], None]) -> None:
        super().__init__(path, report)
        self._schemas: dict[int, str] = {}
        self._channels: dict[int, tuple[int, str, str]] = {}  # schema, topic, encoding
        self._blocks: list[_Block] = []
        self._counts: collections.Counter[int] = collections.Counter()
        with path.open("rb") as file:
            if not self._read_summary(file):
                self._blocks.clear()
                self._counts.clear()
                self._scan(file)
        self._blocks.sort(key=operator.itemgetter(0, 2))
        for block in self._blocks:
            self._cover(block.first_ns, block.last_ns)
        for channel, (schema, topic, encoding) in self._channels.items():
            kind = self._schemas.get(schema, "unknown") + ("" if encoding in ("cdr", "ros1") else f" in {encoding}")
            self._add_topic(topic, kind, self._counts[channel], encoding == "ros1")

    def _read_summary(self, file: BinaryIO) -> bool:
        end = file.seek(max(file.seek(0, 2) - _FOOTER.size, 0))
        start, magic = _FOOTER.unpack(file.read().ljust(_FOOTER.size))
        if magic != MAGIC or not 0 < start < end:
            return False
        for opcode, body in self._read(file, start, end - start):
            if opcode == _CHUNK_INDEX:
                first_ns, last_ns, offset, size = struct.unpack_from("<4Q", body)
                channels = tuple(channel for channel, _ in struct.iter_unpack("<HQ", _sized(body, 32)))
                if channels or last_ns:
                    self._blocks.append(_Block(first_ns, last_ns, offset, size, channels))
            elif opcode == _STATISTICS:
                self._counts.update(dict(struct.iter_unpack("<HQ", _sized(body, 42))))
            else:
                self._define(opcode, body)
        return bool(self._schemas and self._channels and self._counts and self._blocks)

    def _define(self, opcode: int, body: memoryview) -> None:
        if opcode == _SCHEMA:
            self._schemas[int.from_bytes(body[:2], "little")] = _sized(body, 2).decode()
        elif opcode == _CHANNEL:
            (channel, schema), topic = struct.unpack_from("<HH", body), _sized(body, 4)
            self._channels[channel] = schema, topic.decode(), _sized(body, 8 + len(topic)).decode()

    def _scan(self, file: BinaryIO) -> None:
        """Builds the index that the file lacks."""
        end, start, at, opcode = file.seek(0, 2), len(MAGIC), len(MAGIC), -1
        while at < end and opcode not in (_DATA_END, _END, 0):
            file.seek(at)
            opcode, size = _RECORD.unpack(file.read(9).ljust(9, b"\0"))
            at = min(at + 9 + size, end) if opcode else at
            if opcode == _CHUNK or at - start > _RUN_BYTES:
                self._index(file, start, at - start)
                start = at
        self._index(file, start, at - start)
        if opcode not in (_DATA_END, _END):
            self.report(CUT_SHORT)

    def _index(self, file: BinaryIO, offset: int, size: int) -> None:
        found = []
        for opcode, body in self._read(file, offset, size):
            if opcode == _MESSAGE:
                found.append(_MESSAGE_HEAD.unpack_from(body))
            else:
                self._define(opcode, body)
        if found:
            channels, times = zip(*found, strict=True)
            self._counts.update(channels)
            self._blocks.append(_Block(min(times), max(times), offset, size, tuple(set(channels))))

    def _read(self, file: BinaryIO, offset: int, size: int) -> Iterator[tuple[int, memoryview]]:
        try:
            file.seek(offset)
            yield from _records(memoryview(file.read(min(size, LARGEST_RECORD))))
        except _DAMAGE as error:
            self.report(f"is damaged ({error}); skipping that part")

    def _run(self, file: BinaryIO, block: _Block, names: dict[int, str], start: int, stop: int) -> Iterator[Message]:
        found = []
        for opcode, body in self._read(file, block.offset, block.size):
            if opcode == _MESSAGE:
                channel, time_ns = _MESSAGE_HEAD.unpack_from(body)
                if channel in names and start <= time_ns < stop:
                    found.append((time_ns, names[channel], body[22:]))
        found.sort(key=operator.itemgetter(0))
        yield from found

    def messages(self, names: Collection[str], start_ns: int, stop_ns: int) -> Iterator[Message]:
        wanted = {channel: topic for channel, (_, topic, _) in self._channels.items() if topic in names}
        with self.path.open("rb", buffering=0) as file:
            yield from in_time_order(
                (block.first_ns, self._run(file, block, wanted, start_ns, stop_ns))
                for block in self._blocks
                if block.last_ns >= start_ns and block.first_ns < stop_ns
                if not (block.channels and wanted.keys().isdisjoint(block.channels))
            )
