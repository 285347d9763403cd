"""Generated clouds with known poses, for the benchmark and the tests."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from registration_ros.geometry import se3
from registration_ros.geometry.depth import depth_to_points

Pair = tuple[np.ndarray, np.ndarray, np.ndarray]  # source, target, T_target_source
CAMERA, WIDE_CAMERA = (200.0, 200.0, 79.5, 59.5), (110.0, 110.0, 79.5, 59.5)  # fx, fy, cx, cy


def random_pose(random: np.random.Generator, reach: float = 1.0) -> np.ndarray:
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_quat(random.normal(size=4)).as_matrix(), random.uniform(-reach, reach, 3)
    return T


def scrambled(pair: Pair, random: np.random.Generator) -> Pair:
    """The same pair, with the source in a random pose."""
    source, target, T_target_source = pair
    T = random_pose(random, float(np.ptp(source, axis=0).max()))
    return se3.transform(T, source), target, T_target_source @ se3.invert(T)


def object_views(random: np.random.Generator, azimuths: Sequence[float]) -> list[tuple[np.ndarray, np.ndarray]]:
    """A 1 m object seen by 160 x 120 range sensors from 2.2 m, with 5 mm of noise: each cloud and T_object_sensor."""
    import open3d as o3d

    mesh: Any = o3d.geometry.TriangleMesh
    parts = [
        mesh.create_box(0.8, 0.5, 0.3).translate((-0.4, -0.25, -0.35)),
        mesh.create_box(0.25, 0.3, 0.45).translate((-0.35, -0.2, -0.05)),
        mesh.create_sphere(0.18, 40).translate((0.25, 0.1, 0.1)),
        mesh.create_cylinder(0.08, 0.7, 40).translate((0.45, -0.3, 0.0)),
    ]
    poses = [se3.from_xyz_rpy([0, 0, 0, -math.pi / 2 - random.uniform(0.3, 0.6), 0, azimuth]) for azimuth in azimuths]
    for T in poses:
        T[:3, 3] = -2.2 * T[:3, 2]
    images = depth_images(parts, poses, CAMERA)
    return [
        (depth_to_points(depth + random.normal(0, 0.005, depth.shape), *CAMERA), T)
        for depth, T in zip(images, poses, strict=True)
    ]


def depth_images(parts: Sequence[Any], poses: Sequence[np.ndarray], camera: Sequence[float]) -> list[np.ndarray]:
    """Open3D meshes as an exact 160 x 120 camera sees them from each T_scene_camera."""
    import open3d as o3d

    scene = o3d.t.geometry.RaycastingScene()
    for part in parts:
        scene.add_triangles(o3d.t.geometry.TriangleMesh.from_legacy(part))
    rays, images = depth_to_points(np.ones((120, 160)), *camera), []
    for T in poses:
        cast = np.hstack([np.broadcast_to(T[:3, 3], rays.shape), rays @ T[:3, :3].T]).astype(np.float32)
        images.append(scene.cast_rays(o3d.core.Tensor.from_numpy(cast))["t_hit"].numpy().reshape(120, 160))
    return images


def room_images(random: np.random.Generator, turn: float, step: float) -> Pair:
    """Two depth images of a furnished room, from WIDE_CAMERA, `turn` radians and `step` metres apart."""
    import open3d as o3d

    mesh: Any = o3d.geometry.TriangleMesh
    parts = [mesh.create_box(6, 5, 2.8).translate((-3, -2.5, 0))]
    for bearing in random.uniform(0, 2 * math.pi, 30):
        sides, distance = random.uniform(0.2, (0.9, 0.9, 1.5)), random.uniform(1.8, 2.8)
        kinds = mesh.create_box(*sides), mesh.create_cylinder(sides[0] / 2, sides[2]), mesh.create_sphere(sides[2] / 3)
        part = kinds[random.choice(3, p=(0.6, 0.25, 0.15))].translate((distance, 0, sides[2] / 2), relative=False)
        part.rotate(Rotation.from_euler("z", random.uniform(0, math.pi)).as_matrix())
        parts.append(part.transform(se3.from_xyz_rpy([0, 0, 0, 0, 0, bearing])))
    heading, aside = random.uniform(0, 2 * math.pi, 2)
    poses = [
        se3.from_xyz_rpy([k * step * math.cos(aside), k * step * math.sin(aside), 1.4, -1.9, 0, heading + k * turn])
        for k in (0.5, -0.5)
    ]
    source, target = (z + random.normal(0, 0.0015, z.shape) * z**2 for z in depth_images(parts, poses, WIDE_CAMERA))
    return source, target, se3.invert(poses[1]) @ poses[0]


def room_pair(random: np.random.Generator) -> Pair:
    source, target, T = room_images(random, random.uniform(0.1, 0.4), 0.5)
    return depth_to_points(source, *WIDE_CAMERA), depth_to_points(target, *WIDE_CAMERA), T


def object_pair(random: np.random.Generator) -> Pair:
    """Two views of the object, 40 to 60 degrees apart."""
    first = random.uniform(0, 2 * math.pi)
    (source, T_source), (target, T_target) = object_views(random, [first, first + math.radians(random.uniform(40, 60))])
    return source, target, se3.invert(T_target) @ T_source


def terrain(
    random: np.random.Generator, count: int, left: float = 0.0, right: float = 1.0, site: int = 0
) -> np.ndarray:
    """Points on a strip, 1 wide, of hills that are the same for the same `site`."""
    hills = np.random.default_rng(site)
    xy, z = random.uniform((left, 0), (right, 1), (count, 2)), random.normal(0, 0.001, count)
    for _ in range(16):
        wave = hills.normal(0, 12, 2)
        z += 0.012 * np.sin(xy @ wave + hills.uniform(0, 2 * math.pi))
    return np.column_stack([xy, z])


def terrain_pair(random: np.random.Generator, count: int = 20_000, overlap: float = 0.7) -> Pair:
    site = int(random.integers(1 << 30))
    source, target = terrain(random, count, site=site), terrain(random, count, 1 - overlap, 2 - overlap, site)
    return scrambled((source, target, np.eye(4)), random)


def prism(random: np.random.Generator, corners: np.ndarray, height: float, count: int = 20_000) -> np.ndarray:
    """The walls that stand on a closed outline."""
    closed = np.vstack([corners, corners[:1]])
    lengths = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(closed, axis=0), axis=1))])
    along = random.uniform(0, lengths[-1], count)
    return np.column_stack([*(np.interp(along, lengths, axis) for axis in closed.T), random.uniform(0, height, count)])


def star(random: np.random.Generator, count: int = 20_000) -> np.ndarray:
    """A solid five-pointed star: its walls and its top."""
    angles = np.arange(10) * math.pi / 5
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) * np.tile([1.0, 0.4], 5)[:, None]
    points = prism(random, corners, 0.3, count)
    points[: count // 2, :2] *= np.sqrt(random.random((count // 2, 1)))
    points[: count // 2, 2] = 0.3
    return points + random.normal(0, 0.002, points.shape)


def plane(random: np.random.Generator, count: int = 20_000) -> np.ndarray:
    return random.uniform(0, (3, 2, 0), (count, 3)) + random.normal(0, 0.003, (count, 3))


def corridor(random: np.random.Generator, count: int = 20_000) -> np.ndarray:
    walls = prism(random, np.array([[0, 0], [2.0, 0], [2.0, 2.6], [0, 2.6]]), 15.0, count)
    return walls[:, ::-1] + random.normal(0, 0.01, walls.shape)
