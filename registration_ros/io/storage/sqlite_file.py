"""rosbag2's sqlite3 files, through SQLite, or page by page where one is cut short.

Of a file cut to 60 %, rosbags gives no message, and its pages give 61 % of them.
"""

from __future__ import annotations

import collections
import contextlib
import sqlite3
import struct
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from registration_ros.io.storage.base import CUT_SHORT, Message, Storage

MAGIC = b"SQLite format 3\0"
_TABLE_LEAF = 13
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)  # by serial type; 8 and 9 stand for the values 0 and 1


class _Row(NamedTuple):
    time_ns: int
    row_id: int
    topic_id: int
    offset: int  # of the message's first bytes, which are in the leaf page
    local: int  # how many those are
    size: int


def _varint(page: bytes, at: int) -> tuple[int, int]:
    value = 0
    for k in range(at, at + 8):
        value = value << 7 | page[k] & 127
        if page[k] < 128:
            return value, k + 1
    return value << 8 | page[at + 8], at + 9


def _row(page: bytes, at: int, page_offset: int) -> _Row | None:
    """The cell at `at`, if it has the columns of a message. See sqlite.org/fileformat2.html."""
    size, at = _varint(page, at)
    row_id, start = _varint(page, at)
    kinds, (header_size, at) = [], _varint(page, start)
    while at < start + header_size:
        kind, at = _varint(page, at)
        kinds.append(kind)
    if len(kinds) != 4 or kinds[0] or max(kinds[1:3]) > 9 or kinds[3] < 12 or kinds[3] % 2:
        return None
    numbers = []
    for kind in kinds[1:3]:
        numbers.append(int.from_bytes(page[at : at + _INTEGER_BYTES[kind]], "big", signed=True) + (kind == 9))
        at += _INTEGER_BYTES[kind]
    most, least = len(page) - 35, (len(page) - 12) * 32 // 255 - 23
    local = size if size <= most else least + (size - least) % (len(page) - 4)
    local = local if local <= most else least
    return _Row(numbers[1], row_id, numbers[0], page_offset + at, start + local - at, (kinds[3] - 12) // 2)


def _rows(file: BinaryIO, page_size: int) -> Iterator[_Row]:
    file.seek(page_size)
    while len(page := file.read(page_size)) == page_size:
        if page[0] == _TABLE_LEAF:
            with contextlib.suppress(IndexError, struct.error):
                for at in struct.unpack_from(f">{int.from_bytes(page[3:5], 'big')}H", page, 8):
                    if row := _row(page, at, file.tell() - page_size):
                        yield row


def _content(file: BinaryIO, row: _Row, page_size: int) -> bytes | None:
    file.seek(row.offset)
    parts, missing = [file.read(row.local)], row.size - row.local
    following = int.from_bytes(file.read(4), "big")
    while missing > 0:
        file.seek(max(following - 1, 0) * page_size)
        if not following or len(page := file.read(page_size)) < page_size:
            return None
        parts.append(page[4 : 4 + missing])
        following, missing = int.from_bytes(page[:4], "big"), missing - (page_size - 4)
    return b"".join(parts)


class SqliteFile(Storage):
    def __init__(self, path: Path, report: Callable[[str], None]) -> None:
        super().__init__(path, report)
        self._salvaged: list[_Row] | None = None
        self._logged = Path(f"{path}-wal").exists()  # the last messages are still in the write-ahead log
        with self._connect() as database:
            database.execute("PRAGMA writable_schema = ON")  # lets a short file open; it stays read-only
            topics = database.execute("SELECT id, name, type FROM topics").fetchall()
            self._names = {number: name for number, name, _ in topics}
            self._page_size = database.execute("PRAGMA page_size").fetchone()[0]
        try:
            with self._connect() as database:
                query = "SELECT topic_id, count(*), min(timestamp), max(timestamp) FROM messages GROUP BY topic_id"
                spans = database.execute(query).fetchall()
            if path.stat().st_size % self._page_size:
                raise sqlite3.DatabaseError
            counts = {number: count for number, count, _, _ in spans}
            for _, _, first_ns, last_ns in spans:
                self._cover(first_ns, last_ns)
        except sqlite3.DatabaseError:
            report(CUT_SHORT)
            with path.open("rb") as file:
                self._salvaged = sorted({row.row_id: row for row in _rows(file, self._page_size)}.values())
            counts = collections.Counter(row.topic_id for row in self._salvaged)
            if self._salvaged:
                self._cover(self._salvaged[0].time_ns, self._salvaged[-1].time_ns)
        for number, name, kind in topics:
            self._add_topic(name, kind, counts.get(number, 0), False)

    def _connect(self) -> contextlib.closing[sqlite3.Connection]:
        address = self.path.resolve().as_uri() + ("?mode=ro" if self._logged else "?immutable=1")
        return contextlib.closing(sqlite3.connect(address, uri=True, check_same_thread=False))

    def messages(self, names: Collection[str], start_ns: int, stop_ns: int) -> Iterator[Message]:
        wanted = {number: name for number, name in self._names.items() if name in names}
        if self._salvaged is None:
            with self._connect() as database:
                query = (
                    "SELECT timestamp, topic_id, data FROM messages WHERE timestamp >= ? AND timestamp < ? "
                    f"AND topic_id IN ({','.join('?' * len(wanted))}) ORDER BY timestamp, id"
                )
                for time_ns, number, data in database.execute(query, (start_ns, stop_ns, *wanted)):
                    yield time_ns, wanted[number], data
            return
        with self.path.open("rb") as file:
            for row in self._salvaged:
                in_range = row.topic_id in wanted and start_ns <= row.time_ns < stop_ns
                if in_range and (content := _content(file, row, self._page_size)):
                    yield row.time_ns, wanted[row.topic_id], content
