"""Loop closure, joining, cleaning and levelling, against the simulator's truth."""

import contextlib
import dataclasses
import pickle

import numpy as np
import pytest
from scipy.optimize import least_squares

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.localization.localizer import Localizer
from registration_ros.mapping import site_map
from registration_ros.mapping.closure import Guess, find_closure, query_of, target_of
from registration_ros.mapping.graph import Graph
from registration_ros.mapping.mapper import Mapper
from registration_ros.mapping.site_map import build_maps
from registration_ros.mapping.solver import WORLD, Edge, misses, solve
from registration_ros.mapping.verdict import judge
from registration_ros.mapping.warm_up import warm_up_mapping
from registration_ros.simulation.drive import Capture, Drive
from registration_ros.simulation.scoring import score
from registration_ros.simulation.sensors import PERIOD_NS, depth_camera, lidar, scanner
from registration_ros.simulation.site import Scene, corridor, warehouse


def gathered(drive, seen=lambda sweep: sweep, before_scan=lambda localizer, index: None, live=False, **settings):
    """What the mapper has, and where it had each scan."""
    localizer, random, poses, scans = Localizer(Settings(**settings), None), np.random.default_rng(0), [], 0
    with contextlib.closing(Mapper(localizer, live=live)) as mapper:
        for mount in drive.mounts():
            localizer.add_transform(mount, static=True)
        for _, event in drive.events():
            if isinstance(event, Capture):
                before_scan(localizer, scans := scans + 1)
                cloud = seen(event).cloud()
                order = slice(None) if cloud.flat else random.permutation(len(cloud.points))
                localizer.add_cloud(cloud._replace(points=cloud.points[order]))
            else:
                localizer.add_transform(event)
            localizer.poll()
            poses += mapper.tracked
            mapper.tracked.clear()
        snapshot = mapper.snapshot()
    return snapshot.result(0), poses


def error(drive, poses, site=None):
    """Of the scans in a map, or else of the odometer's own poses."""
    poses = [at for at in poses if site is None or at.submap in site.corrections]
    final = [site.corrections.pose(*at[1:4]) if site else at.T_odometer_base for at in poses]
    rows = [(at.stamp_ns / 1e9, *se3.to_xyz_quaternion(T)) for at, T in zip(poses, final, strict=True)]
    return score(np.array(rows), drive.truth(), drive.scans, align=True)


def off_surfaces(points, boxes):
    """The distance from each point to the nearest face of a box."""
    nearest = np.full(len(points), np.inf)
    for box in boxes:
        outside = np.maximum(box[:3] - points, points - box[3:])
        signed = np.linalg.norm(np.maximum(outside, 0), axis=1) + np.minimum(outside.max(axis=1), 0)
        nearest = np.minimum(nearest, np.abs(signed))
    return nearest


def in_site(points, drive, poses, site):
    T_site_base = se3.invert(drive.site.T_map_site) @ drive.truth_at(poses[0].stamp_ns)
    return se3.transform(T_site_base @ se3.invert(site.corrections.pose(*poses[0][1:4])), points)


def noisy_ring(count=12):
    random = np.random.default_rng(0)
    turns = np.arange(count) * 2 * np.pi / count
    truth = np.array([se3.from_xyz_rpy([8 * np.cos(turn), 8 * np.sin(turn), 0, 0, 0, turn]) for turn in turns])
    edges, poses = [Edge(WORLD, 0, truth[0], np.eye(6) * 1e8, 0, 0)], [truth[0]]
    for k in range(count):
        T = se3.invert(truth[k]) @ truth[(k + 1) % count] @ se3.exp(random.normal(0, 0.01, 6))
        edges.append(Edge(k, (k + 1) % count, T, np.diag(random.uniform(50, 200, 6)), 0, 0))
        poses.append(poses[-1] @ T)
    return truth, np.array(poses[:-1]), edges


def test_the_solver_finds_the_least_squares_poses_and_sheds_a_false_closure():
    _, poses, edges = noisy_ring()
    roots, no_ups = np.sqrt([edge.information.diagonal() for edge in edges]), np.zeros((len(poses), 3))

    def moved(steps):
        return np.array([T @ se3.exp(step.copy()) for T, step in zip(poses, steps.reshape(-1, 6), strict=True)])

    best = moved(least_squares(lambda steps: (roots * misses(moved(steps), edges)).ravel(), np.zeros(72)).x)
    assert np.abs(poses - best).max() > 0.1
    solved = solve(poses, edges, no_ups, False, 1, 12)
    assert np.abs(solved - best).max() < 0.003
    false = Edge(1, 7, np.eye(4), np.eye(6) * 100, 0, 0)
    edges = [edge._replace(information=100 * edge.information) for edge in (*edges, false)]  # as sharp as they are
    assert np.abs(solve(solved, edges, no_ups, False, 0, 12) - best).max() < 0.05


def test_gravity_takes_out_a_drift_in_tilt():
    step, poses = se3.from_xyz_rpy([5, 0, 0, 0, 0.002, 0]), [np.eye(4)]
    for _ in range(60):
        poses.append(poses[-1] @ step)
    edges = [Edge(WORLD, 0, np.eye(4), np.eye(6) * 1e8, 0, 0)]
    edges += [Edge(k, k + 1, step, np.eye(6) / 0.005**2, 0, 0) for k in range(60)]
    heights = solve(np.array(poses), edges, np.tile([0, 0, 1 / 0.02], (61, 1)), False, 0, 12)[:, 2, 3]
    assert abs(poses[-1][2, 3]) > 15 and np.abs(heights).max() < 1


def test_closing_the_loop_takes_out_the_drift_of_a_camera_around_a_rack():
    site = warehouse(0, moved=0, rows=1, bays=5)
    camera = dataclasses.replace(depth_camera(45, 80, reach=5), noise=0.02)
    drive = Drive(site, 0.7 * site.route_length, (camera,), speed=2)
    taken, poses = gathered(drive)

    def drifted(at):
        drift = se3.from_xyz_rpy([0, 0.008 * at.travelled, 0, 0, 0, 0.001 * at.travelled])
        return at._replace(T_odometer_base=drift @ at.T_odometer_base)

    submaps = [
        one._replace(keyframes=[*map(drifted, one.keyframes)], middle=drifted(one.middle))
        for one in taken.whole().submaps
    ]
    atlas, poses = build_maps(taken._replace(graph=Graph(), waiting=submaps)), [*map(drifted, poses)]
    before, after = error(drive, poses), error(drive, poses, atlas.maps[0])
    assert judge(atlas).figures["largest_drift_m"] > 0.2 and after.coverage > 0.98
    assert after.rmse < 0.7 * before.rmse, (before, after)


def test_a_slip_of_the_odometer_that_is_larger_than_any_drift_still_lets_the_loop_close():
    site = warehouse(0, moved=0, rows=1, bays=5)
    drive = Drive(site, 0.8 * site.route_length, (scanner(reach=8),), speed=2)
    taken, _ = gathered(drive)
    submaps, slip = taken.whole().submaps, se3.from_xyz_rpy([1.8, 0.9, 0, 0, 0, 0])

    def slipped(at):
        return at._replace(T_odometer_base=slip @ at.T_odometer_base)

    half = len(submaps) // 3
    submaps[half:] = [
        one._replace(keyframes=[*map(slipped, one.keyframes)], middle=slipped(one.middle)) for one in submaps[half:]
    ]
    atlas = build_maps(taken._replace(graph=Graph(), waiting=submaps))
    assert atlas.graph.largest_drift == pytest.approx(2.0, abs=0.3)


def test_a_look_alike_aisle_is_no_loop_but_the_same_one_is():
    site = warehouse(seed=1, moved=0, rows=4, bays=12)
    along = np.arange(0, site.route_length, 0.1)
    places, headings = site.along_route(along)

    def aisle(y, seed):
        start = along[np.argmin(np.abs(places - complex(13, y)) + 10 * (np.cos(headings) < 0.9))]
        graph = gathered(Drive(site, 3, (lidar(reach=12),), speed=2.5, start=start, seed=seed))[0].whole()
        return graph.placed(range(len(graph.submaps))), graph.submaps[0].kind.cell, False

    first, again, other = target_of(*aisle(11.5, 0)), query_of(*aisle(11.5, 1)), query_of(*aisle(20.7, 0))
    for offset in (0.0, 1.5):
        guess = Guess(se3.from_xyz_rpy([offset, offset / 2, 0, 0, 0, 0.03]), 6.0, 0.2)
        assert not find_closure(first, other, guess).holds
        found = find_closure(first, again, guess)
        assert found.holds and np.abs(found.T_target_query - np.eye(4)).max() < 0.03
    assert not find_closure(first, again, guess._replace(metres=1.0)).holds  # farther than this path could drift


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

    taken, poses = gathered(drive, with_traffic)
    clean = build_maps(taken).maps[0]
    monkeypatch.setattr(site_map, "seen_through", lambda points, *_: np.zeros(len(points), bool))
    raw, kept = (
        off_surfaces(in_site(points[::5], drive, poses, clean), site.today.boxes)
        for points in (build_maps(taken).maps[0].points, clean.points)
    )
    assert (raw > 0.1).mean() > 0.05
    assert (kept > 0.1).sum() < 0.05 * (raw > 0.1).sum()
    assert (kept < 0.05).sum() > 0.98 * (raw < 0.05).sum()


@pytest.mark.parametrize("height", [0.0, 37.0])
def test_the_floor_is_levelled_at_the_given_height_from_a_crooked_start_far_from_the_origin(height):
    drive = Drive(warehouse(seed=4, rows=1, bays=4), 3)
    taken, poses = gathered(drive, initial_pose=(500_000.0, 4_000_000.0, height, 0.03, -0.04, 1.0))
    site = build_maps(taken).maps[0]
    heights = in_site(site.points, drive, poses, site)[:, 2]
    assert site.levelled and np.abs(site.points[:, 2] - height - heights).max() < 0.03
    start = se3.to_xyz_rpy(site.corrections.pose(*poses[0][1:4]))
    assert start == pytest.approx((500_000, 4_000_000, height, 0, 0, 1), abs=0.01)


def test_more_laps_take_little_more_memory_and_stay_in_the_map():
    site, sizes = warehouse(seed=5, moved=0, rows=1, bays=2), []
    for laps in (4, 10):
        drive = Drive(site, laps * site.route_length / 3, (lidar(8, 150),), speed=3)
        taken, poses = gathered(drive)
        sizes.append(len(pickle.dumps(taken)))
    assert sizes[1] <= 1.4 * sizes[0]
    assert error(drive, poses, build_maps(taken).maps[0]).worst < 0.1


def test_a_reset_of_the_localizer_keeps_a_live_map_in_one_frame():
    drive = Drive(warehouse(seed=6, rows=1, bays=4), 5)
    far = se3.from_xyz_rpy([30, -20, 0, 0, 0, 2])
    taken, poses = gathered(drive, before_scan=lambda node, k: k == 25 and node.set_initial_pose(far), live=True)
    (site,) = build_maps(pickle.loads(pickle.dumps(taken))).maps
    result = error(drive, poses, site)
    assert result.worst < 0.03 and result.coverage > 0.95


@pytest.mark.parametrize("sensor", [lidar(16, 300), scanner()], ids=["3D", "2D"])
def test_a_vehicle_that_is_carried_back_joins_what_it_had_mapped(sensor):
    drive = Drive(warehouse(seed=8, moved=0, rows=2, bays=4), 18, (sensor,), speed=2.5, kidnaps=((10, 9.0),))
    taken, poses = gathered(drive)
    atlas = build_maps(taken)
    result = error(drive, poses, atlas.maps[0])
    assert len({submap.kind for submap in atlas.graph.submaps}) > 1 and len(atlas.maps) == 1
    assert result.coverage > 0.97 and result.worst < 0.1 and not judge(atlas).faults


def test_a_bare_corridor_is_mapped_by_the_wheels_and_called_weak():
    drive = Drive(corridor(length=40), 26, (scanner(360, reach=10),), speed=2.5)
    taken, poses = gathered(drive)
    atlas = build_maps(taken)
    judgement, result = judge(atlas), error(drive, poses, atlas.maps[0])
    weak = np.array([spot.position for spot in judgement.spots if spot.kind == "weak"])
    assert result.coverage > 0.98 and result.worst < 0.3 and not judgement.faults
    assert len(weak) and (np.abs(in_site(weak, drive, poses, atlas.maps[0])[:, 0] - 20) < 20).all()


def test_warming_up_loads_every_kernel():
    from registration_ros.mapping import floor_plan, fusion, keyframes, solver

    warm_up_mapping()
    for kernel in (keyframes._placed, fusion._addresses, fusion._trace, floor_plan._clear, solver._linearized):
        assert len(getattr(kernel, "signatures", [None])) == 1
