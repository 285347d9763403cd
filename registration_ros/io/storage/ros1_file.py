"""ROS 1 bags: by their index through rosbags, or record by record where the recorder never wrote one.

Of a file cut to 60 %, rosbags gives no message, and its records give 64 % of them.
"""

from __future__ import annotations

import bz2
import collections
import functools
import io
import struct
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import lz4.frame

from registration_ros.errors import line_for
from registration_ros.io.storage.base import CUT_SHORT, LARGEST_RECORD, Message, Storage
from registration_ros.io.storage.expand import expand

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CONNECTION = b"\2", b"\5", b"\7"
_DECOMPRESSORS = {b"bz2": bz2.BZ2Decompressor, b"lz4": lz4.frame.LZ4FrameDecompressor}


def _sized(file: BinaryIO) -> bytes:
    size = struct.unpack("<I", file.read(4))[0]
    if len(data := file.read(min(size, LARGEST_RECORD))) < size:
        raise EOFError
    return data


def _fields(header: bytes) -> dict[bytes, bytes]:
    file, fields = io.BytesIO(header), {}
    while file.tell() < len(header):
        name, _, value = _sized(file).partition(b"=")
        fields[name] = value
    return fields


def _records(file: BinaryIO, in_chunk: bool = False) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    """Up to the first that is not whole."""
    try:
        while True:
            header = _fields(_sized(file))
            if header[b"op"] != _CHUNK or in_chunk:
                yield header, _sized(file)
                continue
            # A chunk that was still open has a size of 0, and reaches to the end of the file.
            data = file.read(min(struct.unpack("<I", file.read(4))[0] or 1 << 28, LARGEST_RECORD))
            if header[b"compression"] != b"none":
                data = expand(_DECOMPRESSORS[header[b"compression"]], data, LARGEST_RECORD)[0]
            yield from _records(io.BytesIO(data), True)
    except (EOFError, struct.error, KeyError, OSError, RuntimeError):
        return


def _bounded(unpack: Callable[[bytes], bytes], packed: bytes) -> bytes:
    name = {bz2.decompress: b"bz2", lz4.frame.decompress: b"lz4"}.get(unpack)
    return expand(_DECOMPRESSORS[name], packed, LARGEST_RECORD)[0] if name else unpack(packed)


class Ros1File(Storage):
    def __init__(self, path: Path, report: Callable[[str], None]) -> None:
        from rosbags.rosbag1 import Reader

        super().__init__(path, report)
        self._types: dict[str, str] = {}
        self._reader: Reader | None = Reader(path)
        try:
            self._reader.open()  # reads the whole index, so this one stays open
        except Exception as error:  # whatever stands where the index should be
            if line_for(error):
                raise
            self._reader = None
            report(CUT_SHORT)
            counts: collections.Counter[str] = collections.Counter()
            for time_ns, name, _ in self._scan():
                counts[name] += 1
                self._cover(time_ns, time_ns)
            for name, count in counts.items():
                self._add_topic(name, self._types[name], count, True)
        else:
            for place, chunk in self._reader.chunks.items():  # rosbags would unpack a chunk of any size
                self._reader.chunks[place] = chunk._replace(
                    decompressor=functools.partial(_bounded, chunk.decompressor)
                )
            for connection in self._reader.connections:
                self._add_topic(connection.topic, connection.msgtype, connection.msgcount, True)
            self._cover(self._reader.start_time, self._reader.end_time - 1)

    def _scan(self) -> Iterator[Message]:
        names = {}
        with self.path.open("rb") as file:
            file.seek(len(MAGIC))
            for header, data in _records(file):
                if header[b"op"] == _CONNECTION:
                    name = names[header[b"conn"]] = header[b"topic"].decode()
                    self._types[name] = _fields(data)[b"type"].decode()
                elif header[b"op"] == _MESSAGE and header[b"conn"] in names:
                    seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                    yield seconds * 10**9 + nanoseconds, names[header[b"conn"]], data

    def messages(self, names: Collection[str], start_ns: int, stop_ns: int) -> Iterator[Message]:
        if self._reader is None:
            yield from (message for message in self._scan() if message[1] in names and start_ns <= message[0] < stop_ns)
        elif wanted := [connection for connection in self._reader.connections if connection.topic in names]:
            for connection, time_ns, data in self._reader.messages(wanted, start_ns, stop_ns):
                yield time_ns, connection.topic, data

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None
