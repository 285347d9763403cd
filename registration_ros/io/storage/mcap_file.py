"""MCAP files of either profile. Messages are views into their chunk: the libraries copy each cloud several times."""

from __future__ import annotations

import collections
import io
import operator
import struct
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Schema

from registration_ros.io.storage.base import CUT_SHORT, LARGEST_RECORD, Message, Storage, in_time_order

MAGIC = b"\x89MCAP0\r\n"
_RECORD, _MESSAGE, _CHUNK = struct.Struct("<BQ"), struct.Struct("<H4xQ8x"), struct.Struct("<QQQII")
_RUN_BYTES = 1 << 20
_DAMAGE = (ValueError, RuntimeError, struct.error, zstandard.ZstdError)


class _Block(NamedTuple):
    """A run of whole records: one chunk, or messages outside any chunk."""

    first_ns: int
    last_ns: int
    offset: int
    size: int
    channels: Collection[int]  # empty if unknown


def _records(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    at, end = 0, len(data)
    while at + 9 <= end:
        opcode, size = _RECORD.unpack_from(data, at)
        body = data[at + 9 : at + 9 + size]
        at += 9 + size
        if opcode == 6:
            yield from _records(_unpacked(body, at <= end))
        elif at <= end and opcode:
            yield opcode, body
        else:
            return


def _unpacked(chunk: memoryview, whole: bool) -> memoryview:
    _, _, size, checksum, length = _CHUNK.unpack_from(chunk)
    compression, data = bytes(chunk[32 : 32 + length]), chunk[40 + length :]
    if size > LARGEST_RECORD:
        raise ValueError(f"a chunk claims {size:,} bytes")
    if compression == b"zstd":
        data = memoryview(zstandard.ZstdDecompressor().stream_reader(data).read(size))  # type: ignore[arg-type]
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
        self._schemas: dict[int, Schema] = {}
        self._channels: dict[int, Channel] = {}
        self._blocks: list[_Block] = []
        self._counts: collections.Counter[int] = collections.Counter()
        with path.open("rb") as file:
            if not self._read_summary(file):
                self._scan(file)
        self._blocks.sort(key=operator.itemgetter(0, 2))
        for block in self._blocks:
            self._cover(block.first_ns, block.last_ns)
        for channel in self._channels.values():
            schema = self._schemas.get(channel.schema_id)
            encoding, kind = channel.message_encoding, schema.name if schema else "unknown"
            kind = kind if encoding in ("cdr", "ros1") else f"{kind} in {encoding}"
            self._add_topic(channel.topic, kind, self._counts[channel.id], encoding == "ros1")

    def _read_summary(self, file: BinaryIO) -> bool:
        try:
            summary = SeekingReader(file, record_size_limit=1 << 26).get_summary()
        except Exception:  # whatever stands where the footer should be
            return False
        if not (summary and summary.statistics and summary.channels and summary.schemas and summary.chunk_indexes):
            return False
        self._schemas, self._channels = summary.schemas, summary.channels
        self._counts.update(summary.statistics.channel_message_counts)
        self._blocks = [
            _Block(c.message_start_time, c.message_end_time, c.chunk_start_offset, c.chunk_length, channels)
            for c in summary.chunk_indexes
            if (channels := tuple(c.message_index_offsets)) or c.message_end_time
        ]
        return True

    def _scan(self, file: BinaryIO) -> None:
        """Builds the index that the file lacks."""
        end, start, at, opcode = file.seek(0, 2), len(MAGIC), len(MAGIC), -1
        while at < end and opcode not in (Opcode.DATA_END, Opcode.FOOTER, 0):
            file.seek(at)
            opcode, size = _RECORD.unpack(file.read(9).ljust(9, b"\0"))
            at = min(at + 9 + size, end) if opcode else at
            if opcode == Opcode.CHUNK or at - start > _RUN_BYTES:
                self._index(file, start, at - start)
                start = at
        self._index(file, start, at - start)
        if opcode not in (Opcode.DATA_END, Opcode.FOOTER):
            self.report(CUT_SHORT)

    def _index(self, file: BinaryIO, offset: int, size: int) -> None:
        found = []
        for opcode, body in self._read(file, offset, size):
            if opcode == Opcode.MESSAGE:
                found.append(_MESSAGE.unpack_from(body))
            elif opcode == Opcode.SCHEMA:
                schema = Schema.read(ReadDataStream(io.BytesIO(body)))
                self._schemas[schema.id] = schema
            elif opcode == Opcode.CHANNEL:
                channel = Channel.read(ReadDataStream(io.BytesIO(body)))
                self._channels[channel.id] = channel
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
            if opcode == 5:  # Opcode.MESSAGE, which is slow to look up
                channel, time_ns = _MESSAGE.unpack_from(body)
                if channel in names and start <= time_ns < stop:
                    found.append((time_ns, names[channel], body[22:]))
        found.sort(key=operator.itemgetter(0))
        yield from found

    def messages(self, names: Collection[str], start_ns: int, stop_ns: int) -> Iterator[Message]:
        wanted = {channel.id: channel.topic for channel in self._channels.values() if channel.topic in names}
        with self.path.open("rb", buffering=0) as file:
            yield from in_time_order(
                (block.first_ns, self._run(file, block, wanted, start_ns, stop_ns))
                for block in self._blocks
                if block.last_ns >= start_ns and block.first_ns < stop_ns
                if not (block.channels and wanted.keys().isdisjoint(block.channels))
            )
