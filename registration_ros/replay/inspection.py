"""What a bag, a cloud or a map holds, and what would stop it from working, as lines of text."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.bag import Bag
from registration_ros.io.cloud_files import READERS, read_cloud_file
from registration_ros.io.decode import describe_cloud, scan_from_bytes
from registration_ros.io.occupancy import is_grid, read_grid_file, wall_points
from registration_ros.io.reading import reading
from registration_ros.replay.survey import CLOUD, ODOMETRY, SCAN, Survey
from registration_ros.replay.topics import choose

_CLOCK_TOLERANCE_NS = 10**9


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


def _bag(bag: Bag, settings: Settings) -> Iterator[str]:
    seconds, width = (bag.end_ns - bag.start_ns) / 1e9, max(map(len, bag.topics))
    yield f"{bag.path}: {seconds:.1f} s, {sum(topic.count for topic in bag.topics.values()):,} messages"
    yield from bag.notes
    yield ""
    for name, topic in sorted(bag.topics.items()):
        rate = f"{(topic.count - 1) / seconds:.1f} Hz" if topic.count > 1 and seconds else ""
        yield f"  {name:{width}} {topic.count:9,} {rate:>10}  {topic.type}"
    survey = Survey(bag)
    try:
        settings = choose(survey, settings)
        obstacles = list(_obstacles(survey, settings))
    except InputError as error:
        survey.read_tf()
        obstacles = [str(error)]
    yield ""
    for topic in survey.of_type(CLOUD, SCAN, ODOMETRY):
        yield from _stream(survey, topic.name)
    yield ""
    yield "TF tree at the start:" if survey.parents() else "No TF."
    yield from _tree(survey)
    yield ""
    if obstacles:
        yield "What would stop localization:"
        yield from (f"  {obstacle}" for obstacle in obstacles)
        return
    in_tf = settings.odom_frame_id in survey.ancestors(settings.base_frame_id)
    odometry = "odometry from TF" if in_tf else f"odometry from {settings.odom_topic}" if settings.odom_topic else ""
    sensors = ", ".join(settings.cloud_topics + settings.scan_topics)
    yield f"Ready to localize {settings.base_frame_id} with {sensors} and {odometry or 'no odometry'}."


def inspect_path(path: str | Path, settings: Settings) -> Iterator[str]:
    path = Path(path).expanduser()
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
    else:
        with Bag(path) as bag:
            yield from _bag(bag, settings)
