"""A rosbag2 folder in sqlite3, laid out as Humble writes it, which every later ROS reads. It needs no library."""

from __future__ import annotations

import collections
import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import yaml

from registration_ros.io.atomic import write_text

STORAGE, METADATA = "bag_0.db3", "metadata.yaml"
_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE schema(schema_version INTEGER PRIMARY KEY, ros_distro TEXT NOT NULL);
INSERT INTO schema VALUES (3, 'humble');
CREATE TABLE metadata(id INTEGER PRIMARY KEY, metadata_version INTEGER NOT NULL, metadata TEXT NOT NULL);
CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT NOT NULL, type TEXT NOT NULL,
    serialization_format TEXT NOT NULL, offered_qos_profiles TEXT NOT NULL);
CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER NOT NULL, timestamp INTEGER NOT NULL,
    data BLOB NOT NULL);
CREATE INDEX timestamp_idx ON messages (timestamp ASC);
"""
_FOR_EVER = {"sec": 9223372036, "nsec": 854775807}
_LATCHED = {  # keep last, reliable, transient local, automatic liveliness
    "history": 1,
    "depth": 100,
    "reliability": 1,
    "durability": 1,
    "liveliness": 1,
    **{name: dict(_FOR_EVER) for name in ("deadline", "lifespan", "liveliness_lease_duration")},
    "avoid_ros_namespace_conventions": False,
}


def write_bag(folder: Path, types: Mapping[str, str], messages: Iterable[tuple[int, str, bytes]]) -> None:
    """Takes time, topic and CDR bytes, in time order, into an empty folder. Raises sqlite3.Error or InputError."""
    ids = {name: number for number, name in enumerate(types, 1)}
    counts, times = collections.Counter[str](), []

    def rows() -> Iterator[tuple[int, int, bytes]]:
        for time_ns, name, data in messages:
            counts[name] += 1
            times.append(time_ns)
            yield ids[name], time_ns, data

    with contextlib.closing(sqlite3.connect(folder / STORAGE)) as database, database:
        database.executescript(_TABLES)
        database.executemany("INSERT INTO messages(topic_id, timestamp, data) VALUES (?, ?, ?)", rows())
        topics = {name: _topic(name, types[name]) for name in counts}
        described = [(ids[name], *topic.values()) for name, topic in topics.items()]
        database.executemany("INSERT INTO topics VALUES (?, ?, ?, ?, ?)", described)
    first, last = min(times, default=0), max(times, default=0)

    def extent() -> dict[str, object]:
        start, duration = {"nanoseconds_since_epoch": first}, {"nanoseconds": last - first}
        return {"starting_time": start, "duration": duration, "message_count": len(times)}

    information = {
        "version": 5,
        "storage_identifier": "sqlite3",
        **extent(),
        "topics_with_message_count": [
            {"topic_metadata": topics[name], "message_count": n} for name, n in counts.items()
        ],
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": [STORAGE],
        "files": [{"path": STORAGE, **extent()}],
    }
    write_text(folder / METADATA, yaml.safe_dump({"rosbag2_bagfile_information": information}, sort_keys=False))


def _topic(name: str, kind: str) -> dict[str, str]:
    qos = yaml.safe_dump([_LATCHED]) if name.endswith("tf_static") else ""
    return {"name": name, "type": kind, "serialization_format": "cdr", "offered_qos_profiles": qos}
