"""What a bag, a cloud or a map holds, and what would stop it from working, as lines of text."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry.se3 import to_xyz_rpy
from registration_ros.io.bag import Bag
from registration_ros.io.cloud_files import READERS, read_cloud_file
from registration_ros.io.decode import describe_cloud, scan_from_bytes
from registration_ros.io.map_sources import find_map, read_map_cloud
from registration_ros.io.maps import load_map
from registration_ros.io.occupancy import is_grid, read_grid_file, wall_points
from registration_ros.io.reading import reading
from registration_ros.replay.commissioning.findings import Finding, clock_steps, drive_findings, map_finding
from registration_ros.replay.commissioning.streams import Streams, first_frames, read_streams
from registration_ros.replay.commissioning.tracks import Adjustment, Progress, follow
from registration_ros.replay.driver import Replay
from registration_ros.replay.survey import CLOUD, ODOMETRY, SCAN, Survey

_CLOCK_TOLERANCE_NS = 10**9


class Inspection(NamedTuple):
    lines: list[str]
    blocked: bool = False  # something in the bag would stop localization


def _bounds(points: np.ndarray) -> Iterator[str]:
    for name, axis in zip("xyz", points.T, strict=True):
        yield f"  {name} from {axis.min():.3f} to {axis.max():.3f} m"


def _cloud_message(raw: bytes, ros1: bool) -> Iterator[str]:
    facts = describe_cloud(raw, ros1)
    times = facts.cloud.points[:, 3]
    yield f"  {facts.height} x {facts.width} points of {facts.point_step} bytes, {len(times):,} valid"
    yield f"  fields: {' '.join(map(str, facts.fields))}"
    yield f"  point times: {facts.times}" + (f", {times.min():+.3f} to {times.max():+.3f} s" if times.any() else "")


def _stream(survey: Survey, name: str) -> Iterator[str]:
    topic = survey.bag.topics[name]
    first = survey.glimpse(topic)
    if first.error:
        yield f"{name}: {first.error}"
        return
    frames = f"{first.frame} -> {first.child}" if topic.type == ODOMETRY else f"frame {first.frame}"
    yield f"{name}: {frames}; clock offset {first.lead_ns / 1e9:+.3f} s from the recorder"
    if topic.type == CLOUD:
        yield from _cloud_message(first.raw, topic.ros1)
    elif topic.type == SCAN:
        times = scan_from_bytes(first.raw, ros1=topic.ros1).points[:, 3]
        yield f"  {len(times):,} valid returns; " + (
            f"a sweep takes {np.ptp(times):.3f} s" if times.any() else "untimed"
        )


def _tree(survey: Survey) -> Iterator[str]:
    parents = survey.parents()
    for chain in sorted(survey.ancestors(frame)[::-1] for frame in {*parents, *parents.values()}):
        frame = chain[-1]
        moving = survey.moving.get(frame)
        kind = f" (moving; clock offset {moving[1] / 1e9:+.3f} s)" if moving else " (static)" * (frame in parents)
        yield "  " * len(chain) + frame + kind


def _obstacles(survey: Survey, settings: Settings) -> Iterator[str]:
    topics, base = survey.bag.topics, settings.base_frame_id
    above = survey.ancestors(base)
    leads = [survey.moving[frame][1] for frame in above if frame in survey.moving and settings.odom_frame_id in above]
    if settings.odom_topic:
        leads.append(survey.glimpse(topics[settings.odom_topic]).lead_ns)
    for name in settings.cloud_topics + settings.scan_topics:
        first = survey.glimpse(topics[name])
        if not survey.linked(first.frame, base):
            yield f"TF does not link {name}'s frame {first.frame} to {base}; record /tf_static, or set base_frame_id"
        offset = (0 if settings.restamp else first.lead_ns) - leads[0] if leads else 0
        if abs(offset) > _CLOCK_TOLERANCE_NS:
            remedy = "synchronize the clocks" + ", or set restamp: true" * (abs(leads[0]) < _CLOCK_TOLERANCE_NS)
            yield f"{name} is stamped {offset / 1e9:+.3f} s from the odometry; {remedy}"


def _contents(survey: Survey) -> Iterator[str]:
    bag = survey.bag
    seconds, width = (bag.end_ns - bag.start_ns) / 1e9, max(map(len, bag.topics))
    yield f"{bag.path}: {seconds:.1f} s, {sum(topic.count for topic in bag.topics.values()):,} messages"
    yield from bag.notes
    yield ""
    for name, topic in sorted(bag.topics.items()):
        rate = f"{(topic.count - 1) / seconds:.1f} Hz" if topic.count > 1 and seconds else ""
        yield f"  {name:{width}} {topic.count:9,} {rate:>10}  {topic.type}"
    yield ""
    for topic in survey.of_type(CLOUD, SCAN, ODOMETRY):
        yield from _stream(survey, topic.name)
    yield ""
    yield "TF tree at the start:" if survey.parents() else "No TF."
    yield from _tree(survey)
    yield ""


def _mounts_and_gaps(replay: Replay, streams: Streams) -> Iterator[str]:
    frames, base = first_frames(replay.survey), replay.settings.base_frame_id
    yield f"Mounts in {base}, by TF:"
    for sensor in streams.sensors:
        if (T := frames.lookup(base, sensor.frame, 0)) is None:
            yield f"  {sensor.frame}: none"
            continue
        pose = to_xyz_rpy(T)
        place = " ".join(f"{round(metres, 3) + 0.0:.3f}" for metres in pose[:3])
        angles = " ".join(f"{round(math.degrees(angle), 1) + 0.0:.1f}°" for angle in pose[3:])
        yield f"  {sensor.frame}: x y z {place} m; roll pitch yaw {angles}"
    yield from ("", "Longest gap:")
    for stream in streams.sensors + streams.others:
        start, seconds = stream.gaps(streams.end)[0]
        yield f"  {stream.name}: {seconds:.2f} s, from {start:.1f} s"
    yield ""


def _conclusion(findings: list[Finding]) -> Iterator[str]:
    for heading, blocks in (("Remarks:", False), ("What would stop localization:", True)):
        if texts := [f"  {finding.text}" for finding in findings if finding.blocks == blocks]:
            yield from (heading, *texts, *[""] * (not blocks))


def _ready(replay: Replay) -> str:
    settings = replay.settings
    in_tf = settings.odom_frame_id in replay.survey.ancestors(settings.base_frame_id)
    odometry = "odometry from TF" if in_tf else f"odometry from {settings.odom_topic}" if settings.odom_topic else ""
    sensors = ", ".join(settings.cloud_topics + settings.scan_topics)
    return f"Ready to localize {settings.base_frame_id} with {sensors} and {odometry or 'no odometry'}."


def _bag(bag: Bag, settings: Settings, replay_of: Callable[[Bag, Settings], Replay], progress: Progress) -> Inspection:
    try:
        replay = replay_of(bag, settings)
    except InputError as error:
        (survey := Survey(bag)).read_tf()
        return Inspection([*_contents(survey), *_conclusion([Finding(True, str(error))])], True)
    prior = load_map(settings.map_path, replay.settings) if settings.map_path else None
    streams, closing = read_streams(replay), [_ready(replay)]
    findings = [*(Finding(True, text) for text in _obstacles(replay.survey, replay.settings)), *clock_steps(streams)]
    if not findings:  # or else the scans cannot be held against the wheels
        findings += drive_findings(streams, [follow(replay, one, Adjustment(), progress) for one in streams.sensors])
        findings += [Finding(False, text) for name, text in replay.faults.items() if name == "bad_transform"]
        if prior is not None:
            fit = map_finding(replay, prior, progress)
            findings, closing = findings + [fit] * fit.blocks, [fit.text] * (not fit.blocks) + closing
    blocked = any(finding.blocks for finding in findings)
    lines = [*_contents(replay.survey), *_mounts_and_gaps(replay, streams), *_conclusion(findings)]
    return Inspection(lines + (["", *closing[:-1]] * (len(closing) > 1) if blocked else closing), blocked)


def _file(path: Path) -> Iterator[str]:
    """Nothing, if it should be a bag."""
    suffix = "" if path.is_dir() or path.name == "metadata.yaml" else path.suffix.lower()
    if suffix in READERS:
        points, stored, fields = read_cloud_file(path)
        yield f"{path}: {len(points):,} finite points" + f" of {stored:,}" * (stored != len(points))
        yield f"  fields: {' '.join(fields)}"
        yield from _bounds(points)
    elif suffix and is_grid(path):
        grid = read_grid_file(path)
        points = wall_points(grid)
        yield f"{path}: an occupancy map, with {len(points):,} wall cells of {grid.resolution:g} m"
        yield from _bounds(points)
    elif suffix == ".cdr":
        with reading(path, 2 << 30) as file:
            lines = list(_cloud_message(file.read_bytes(), False))
        yield from (f"{path}: one PointCloud2", *lines)


def _map_folder(folder: Path) -> list[str]:
    """Nothing, if it holds no map."""
    found = None
    with contextlib.suppress(InputError):
        found = find_map(folder)
    if found is None or not found.is_dir():
        return list(_file(found)) if found else []
    points = read_map_cloud(found)
    return [f"{folder}: a map in tiles, with {len(points):,} finite points", *_bounds(points)]


def inspect_path(
    path: str | Path, settings: Settings, replay_of: Callable[[Bag, Settings], Replay], progress: Progress
) -> Inspection:
    """A bag is also held against the map that `settings` names."""
    path = Path(path).expanduser()
    if not (lines := list(_file(path))):
        try:
            bag = Bag(path)
        except InputError:
            if not path.is_dir() or (path / "metadata.yaml").exists() or not (lines := _map_folder(path)):
                raise
        else:
            with bag:
                return _bag(bag, settings, replay_of, progress)
    if settings.map_path:
        raise InputError(f"--map needs a bag to hold against it, and {path} is none; `register` compares two clouds")
    return Inspection(lines)
