"""Loop closure, cleaning and levelling, against the simulator's truth."""

import contextlib
import dataclasses

import numpy as np
import pytest

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.mapping import site_map
from registration_ros.mapping.closure import find_closure
from registration_ros.mapping.mapper import Mapper
from registration_ros.mapping.site_map import build_map
from registration_ros.mapping.warm_up import warm_up_mapping
from registration_ros.simulation.drive import Drive, Sweep
from registration_ros.simulation.scoring import score, trajectory_of
from registration_ros.simulation.sensors import PERIOD_NS, depth_camera, lidar
from registration_ros.simulation.site import Scene, warehouse


def mapped(drive, seen=lambda sweep: sweep, before_scan=lambda localizer, index: None, **settings):
    """The graph, and each trusted estimate with what the mapper made of it."""
    localizer, random, poses, scans = Localizer(Settings(**settings), None), np.random.default_rng(0), [], 0
    with contextlib.closing(Mapper(localizer)) as mapper:
        for mount in drive.mounts():
            localizer.add_transform(mount, static=True)
        for _, event in drive.events():
            if isinstance(event, Sweep):
                before_scan(localizer, scans := scans + 1)
                cloud = seen(event).cloud()
                localizer.add_cloud(cloud._replace(points=cloud.points[random.permutation(len(cloud.points))]))
            else:
                localizer.add_transform(event)
            poses += [(e, mapper.tracked.popleft()) for e in localizer.poll() if e.state.trusted]
        return mapper.snapshot().result(), poses


def error(drive, poses, corrections=None):
    final = [e._replace(T_map_base=corrections.pose(*at[1:]) if corrections else at.T_drive_base) for e, at in poses]
    return score(trajectory_of(final), drive.truth(), drive.scans, align=True)


def off_surfaces(points, boxes):
    """The distance from each point to the nearest face of a box."""
    nearest = np.full(len(points), np.inf)
    for box in boxes:
        outside = np.maximum(box[:3] - points, points - box[3:])
        signed = np.linalg.norm(np.maximum(outside, 0), axis=1) + np.minimum(outside.max(axis=1), 0)
        nearest = np.minimum(nearest, np.abs(signed))
    return nearest


def in_site(points, drive, poses, corrections):
    estimate, at = poses[0]
    T_site_base = se3.invert(drive.site.T_map_site) @ drive.truth_at(estimate.stamp_ns)
    return se3.transform(T_site_base @ se3.invert(corrections.pose(*at[1:])), points)


def test_closing_the_loop_halves_the_drift_of_a_camera_around_a_rack():
    before, after = [], []
    for seed in range(3):
        site = warehouse(seed, moved=0, rows=1, bays=5)
        camera = dataclasses.replace(depth_camera(45, 80, reach=5), noise=0.02)
        drive = Drive(site, site.route_length, (camera,), speed=2, seed=seed)  # two laps
        graph, poses = mapped(drive)
        corrections, loops = graph.solve()
        assert loops and len(poses) > 0.98 * drive.scans
        before.append(error(drive, poses).rmse)
        after.append(error(drive, poses, corrections).rmse)
    assert sum(after) < sum(before) / 2, (before, after)


def test_a_look_alike_aisle_is_no_loop_but_the_same_one_is():
    site = warehouse(seed=1, moved=0, rows=4, bays=12)
    along = np.arange(0, site.route_length, 0.1)
    places, headings = site.along_route(along)

    def aisle(y, seed):
        start = along[np.argmin(np.abs(places - complex(13, y)) + 10 * (np.cos(headings) < 0.9))]
        graph, _ = mapped(Drive(site, 4, (lidar(reach=12),), speed=2.5, start=start, seed=seed))
        return graph.submaps[0], graph.scale

    (first, scale), (again, _), (other, _) = aisle(11.5, 0), aisle(11.5, 1), aisle(20.7, 0)
    for offset in (0.0, 1.5):
        guess = se3.from_xyz_rpy([offset, offset / 2, 0, 0, 0, 0.03])
        assert find_closure(first, other, guess, 6.0, scale) is None
        assert np.abs(find_closure(first, again, guess, 6.0, scale)[1:3] - np.eye(4)[1:3]).max() < 0.02
    assert find_closure(first, again, guess, 1.3, scale) is None  # right, but farther than this path could drift


def test_what_moves_is_cleared_and_what_stands_is_kept(monkeypatch):
    site = warehouse(seed=2, moved=0, rows=1, bays=5)
    drive = Drive(site, 1.2 * site.route_length / 2, (lidar(32, 360),), speed=2)

    def with_traffic(sweep):
        index = (sweep.stamp_ns - drive.start_ns) // PERIOD_NS
        x, (base, _) = 2 + abs(0.15 * index % 32 - 16), site.along_route(drive._place(np.array(index / 10 + 0.05)))
        mast = (base.real + 0.9, base.imag + 0.5, 0.3, base.real + 1.05, base.imag + 0.65, 2.6)
        movers = [(x, 3.1, 0, x + 0.4, 3.6, 1.8), (19 - x, 7.7, 0, 21 - x, 8.6, 2.2), mast]
        traffic = dataclasses.replace(drive, site=dataclasses.replace(site, today=Scene(movers)))
        return sweep._replace(ranges=np.fmin(sweep.ranges, traffic.sweep(index).ranges))

    graph, poses = mapped(drive, with_traffic)
    clean = build_map(graph)
    monkeypatch.setattr(site_map, "seen_through", lambda points, *_: np.zeros(len(points), bool))
    raw, kept = (
        off_surfaces(in_site(points[::5], drive, poses, clean.corrections), site.today.boxes)
        for points in (build_map(graph).points, clean.points)
    )
    assert (raw > 0.1).mean() > 0.05
    assert (kept > 0.1).sum() < 0.05 * (raw > 0.1).sum()
    assert (kept < 0.05).sum() > 0.98 * (raw < 0.05).sum()


def test_the_floor_comes_to_zero_from_a_crooked_start_far_from_the_origin():
    drive = Drive(warehouse(seed=4, rows=1, bays=4), 4)
    graph, poses = mapped(drive, initial_pose=(500_000.0, 4_000_000.0, 37.0, 0.03, -0.04, 1.0))
    site = build_map(graph)
    heights = in_site(site.points, drive, poses, site.corrections)[:, 2]
    assert site.levelled and np.abs(site.points[:, 2] - heights).max() < 0.03
    start = se3.to_xyz_rpy(site.corrections.pose(*poses[0][1][1:]))
    assert start == pytest.approx((500_000, 4_000_000, 0, 0, 0, 1), abs=0.01)


def test_more_laps_take_little_more_memory_and_stay_in_the_map():
    site, sizes = warehouse(seed=5, moved=0, rows=1, bays=2), []
    for laps in (5, 13):
        drive = Drive(site, laps * site.route_length / 3, (lidar(8, 150),), speed=3)
        graph, poses = mapped(drive)
        sizes.append(len(graph.keyframes))
    assert sizes[1] <= 1.3 * sizes[0]
    assert error(drive, poses, graph.solve()[0]).worst < 0.1


def test_a_reset_of_the_localizer_keeps_the_map_in_one_frame():
    drive = Drive(warehouse(seed=6, rows=1, bays=4), 5)
    elsewhere = se3.from_xyz_rpy([30, -20, 0, 0, 0, 2])
    graph, poses = mapped(drive, before_scan=lambda localizer, k: k == 25 and localizer.set_initial_pose(elsewhere))
    assert {at.piece for _, at in poses} == {1}
    assert error(drive, poses, graph.solve()[0]).worst < 0.03


def test_warming_up_loads_every_kernel():
    from registration_ros.mapping import floor_plan, fusion, keyframes

    warm_up_mapping()
    for kernel in (keyframes._placed, fusion._addresses, fusion._trace, floor_plan._clear):
        assert len(getattr(kernel, "signatures", [None])) == 1
