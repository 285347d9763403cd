"""Bags written by rosbags and mcap give back the messages that went in."""

import resource
import sqlite3
import tempfile
import tracemalloc

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from registration_ros.errors import InputError
from registration_ros.io import bag as bag_module
from registration_ros.io.bag import Bag
from registration_ros.io.storage import expand, packed_file, ros1_file
from registration_ros.io.storage.zstd import zstd

START, TYPE = 1_700_000_000 * 10**9, "std_msgs/msg/String"
_rng = np.random.default_rng(0)
MESSAGES = [
    (START + k * 10**7, "/small" if k % 4 else "/large", b"\0\1\0\0" + _rng.bytes(k % 700 if k % 4 else 7000 + k))
    for k in range(3000)
]
TOPICS = ["/small", "/large"]


def rosbags_writer(make, store):
    def write(path, messages):
        with make(path) as writer:
            connections = {name: writer.add_connection(name, TYPE, typestore=get_typestore(store)) for name in TOPICS}
            for time_ns, name, data in messages:
                writer.write(connections[name], time_ns, data)
        return path if path.is_file() else next(file for file in path.iterdir() if file.suffix != ".yaml")

    return write


def ros1(compression=None):
    def make(path):
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
        return writer

    return rosbags_writer(make, Stores.ROS1_NOETIC)


def ros2(storage, compression=None):
    def make(path):
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        return writer

    return rosbags_writer(make, Stores.ROS2_JAZZY)


def mcap(profile="ros2", compression="NONE", **options):
    def write(path, messages):
        library = pytest.importorskip("mcap.writer")
        with path.open("wb") as file:
            writer = library.Writer(file, 100_000, library.CompressionType[compression], **options)
            writer.start(profile)
            schema = writer.register_schema(TYPE if profile == "ros2" else "std_msgs/String", "", b"")
            encoding = "cdr" if profile == "ros2" else "ros1"
            channels = {name: writer.register_channel(name, encoding, schema) for name in TOPICS}
            for time_ns, name, data in messages:
                writer.add_message(channels[name], time_ns, data, time_ns)
            writer.finish()
        return path

    return write


WRITERS = {
    "ros1": ros1(),
    "ros1_lz4": ros1("LZ4"),
    "sqlite3": ros2("SQLITE3"),
    "sqlite3_message": ros2("SQLITE3", "MESSAGE"),
    "sqlite3_file": ros2("SQLITE3", "FILE"),
    "mcap": ros2("MCAP"),
    "mcap_zstd": mcap(compression="ZSTD"),
    "mcap_ros1_lz4": mcap("ros1", "LZ4"),
    "mcap_unchunked": mcap(use_chunking=False),
    "mcap_bare_summary": mcap(use_statistics=False),
}


def read(bag, names=TOPICS, *span):
    return [(time_ns, name, bytes(raw)) for time_ns, name, raw in bag.messages(names, *span)]


@pytest.mark.parametrize("kind", WRITERS)
def test_whole_bags_come_in_time_order_however_they_were_written(tmp_path, kind):
    (tmp_path / "a").mkdir()
    file = WRITERS[kind](tmp_path / "a/drive", sorted(MESSAGES, key=lambda message: message[1]))
    folder = (tmp_path / "a").rename(tmp_path / "site #1?")
    for path in {folder / file.relative_to(tmp_path / "a"), folder / "drive"}:
        with Bag(path) as bag:
            assert bag.topics["/large"] == ("/large", TYPE, 750, "ros1" in kind)
            assert (bag.start_ns, bag.end_ns, bag.notes) == (START, MESSAGES[-1][0], [])
            assert read(bag) == MESSAGES
            assert read(bag, ["/large"], MESSAGES[1000][0], MESSAGES[2000][0]) == MESSAGES[1000:2000:4]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_bag_cut_short_gives_what_it_holds_and_says_so(tmp_path, kind):
    file = WRITERS[kind](tmp_path / "drive", MESSAGES)
    (file.parent / "metadata.yaml").unlink(missing_ok=True)
    cut = file.read_bytes()[: file.stat().st_size * 6 // 10]
    file.write_bytes(cut)
    with Bag(tmp_path / "drive") as bag:
        found = read(bag)
        assert len(found) > 0.53 * len(MESSAGES)
        assert found[:-9] == MESSAGES[: len(found) - 9] and set(found) < set(MESSAGES)
        assert "cut short" in bag.notes[0]
    assert file.read_bytes() == cut


def test_a_damaged_chunk_is_skipped(tmp_path):
    file = mcap()(tmp_path / "a.mcap", MESSAGES)
    file.write_bytes(file.read_bytes().replace(MESSAGES[1000][2], MESSAGES[1000][2][::-1]))
    with Bag(file) as bag:
        found = read(bag)
        assert set(found) < set(MESSAGES) and len(found) > 2900
        assert "checksum" in bag.notes[0]


def test_messages_still_in_the_write_ahead_log(tmp_path):
    database = sqlite3.connect(ros2("SQLITE3")(tmp_path / "drive", MESSAGES[:8]), isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("DROP TABLE message_definitions")  # as before Iron
    database.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (2, ?, ?)", MESSAGES[8][::2])
    with Bag(tmp_path / "drive") as bag:
        assert read(bag) == MESSAGES[:9]
    database.close()


def test_split_files_with_no_metadata_and_an_empty_last_one(tmp_path):
    for k in range(11):
        mcap()(tmp_path / f"drive_{k}.mcap", MESSAGES[20 * k : 20 * k + 20])
    (tmp_path / "drive_11.mcap").touch()
    with Bag(tmp_path) as bag:
        assert read(bag) == MESSAGES[:220]
        assert "drive_11.mcap" in bag.notes[0]
    (tmp_path / "other_0.mcap").touch()
    with pytest.raises(InputError, match="several bags"):
        Bag(tmp_path)


@pytest.mark.parametrize("content", [b"", b"text", b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n", b"SQLite format 3\0" * 99])
def test_what_is_no_bag(tmp_path, content):
    (tmp_path / "a.mcap").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.mcap"):
        Bag(tmp_path / "a.mcap")


def split(folder, names, write=None):
    for k, name in enumerate(names):
        (write or mcap())(folder / name, MESSAGES[20 * k : 20 * k + 20])


def list_in_metadata(folder, names):
    (folder / "metadata.yaml").write_text(f"rosbag2_bagfile_information:\n  relative_file_paths: {names}")


def test_parts_that_the_metadata_does_not_list_are_named(tmp_path):
    split(tmp_path, ["drive_0.mcap", "drive_1.mcap", "drive_0 (copy).mcap"])
    list_in_metadata(tmp_path, ["drive_0.mcap"])
    with Bag(tmp_path) as bag:
        assert read(bag) == MESSAGES[:40]
        assert bag.notes == [
            "drive_0 (copy).mcap is not listed in metadata.yaml; leaving it out",
            "drive_1.mcap is not listed in metadata.yaml; reading it too",
        ]


@pytest.mark.parametrize("listed", [[], [0, 2], [0, 1, 2]])
def test_a_missing_middle_part_is_named(tmp_path, listed):
    split(tmp_path, [f"drive_{k}.mcap" for k in range(3)])
    list_in_metadata(tmp_path, [f"drive_{k}.mcap" for k in listed])
    (tmp_path / "drive_1.mcap").unlink()
    with Bag(tmp_path) as bag:
        assert read(bag) == MESSAGES[:20] + MESSAGES[40:60]
        (note,) = bag.notes
        assert "1 is missing" in note.replace(".mcap", "")


@pytest.mark.parametrize("form", ["run_2024-05-17-10-0{0}-00_{0}.bag", "2024-05-17-10-0{0}-00.bag"])
def test_ros1_parts_with_a_time_in_each_name(tmp_path, form):
    split(tmp_path, [form.format(k) for k in range(3)], ros1())
    with Bag(tmp_path) as bag:
        assert (read(bag), bag.notes) == (MESSAGES[:60], [])
    ros1()(tmp_path / form.format(0).replace("-17-", "-18-"), MESSAGES[-20:])
    with pytest.raises(InputError, match="several bags"):
        Bag(tmp_path)


@pytest.mark.parametrize("early_ns", [0, START - 3600 * 10**9])
@pytest.mark.parametrize("kind", ["sqlite3", "mcap", "ros1"])
def test_what_was_latched_long_before_counts_as_recorded_at_the_start(tmp_path, kind, early_ns):
    latched = (early_ns, "/small", b"\0latched")
    with Bag(WRITERS[kind](tmp_path / "drive", [latched, *MESSAGES[:20]])) as bag:
        assert bag.start_ns == START
        assert read(bag) == read(bag, TOPICS, START) == [(START, *latched[1:]), *MESSAGES[:20]]
        assert read(bag, TOPICS, START + 1) == MESSAGES[1:20]


@pytest.fixture
def packed(tmp_path, monkeypatch):
    split(tmp_path, names := [f"drive_{k}.mcap" for k in range(5)])
    for name in names:
        (tmp_path / f"{name}.zstd").write_bytes(zstd.compress((tmp_path / name).read_bytes()))
        (tmp_path / name).unlink()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    return scratch


def test_compressed_parts_are_unpacked_only_while_they_are_read(tmp_path, packed):
    with Bag(tmp_path) as bag:
        assert max(len(list(packed.iterdir())) for _ in bag.messages(TOPICS)) == 1
        assert read(bag) == MESSAGES[:100]
    assert not list(packed.iterdir())


def test_no_room_to_unpack_is_an_error_and_not_a_shorter_bag(tmp_path, packed):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Bag(tmp_path) as bag:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))
        try:
            for attempt in (lambda: Bag(tmp_path), lambda: read(bag)):
                with pytest.raises(InputError, match="set TMPDIR"):
                    attempt()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(packed.iterdir())


@pytest.mark.parametrize("kind", ["sqlite3_message", "sqlite3_file", "ros1_lz4", "ros1_bz2"])
def test_what_unpacks_past_the_limit_is_refused_in_little_memory(tmp_path, monkeypatch, kind):
    messages = [(START, "/large", bytes(8 << 20))]
    file = (WRITERS | {"ros1_bz2": ros1("BZ2")})[kind](tmp_path / "drive", messages)
    monkeypatch.setattr(expand, "_STEP", 1 << 16)
    with Bag(file) as bag:
        assert read(bag) == messages
    for limit in ((bag_module, "LARGEST_MESSAGE"), (ros1_file, "LARGEST_RECORD"), (packed_file, "_ANY_RATIO_BELOW")):
        monkeypatch.setattr(*limit, 4 << 20)
    monkeypatch.setattr(packed_file, "_GREATEST_RATIO", 10)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit"), Bag(file) as bag:
            read(bag)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
