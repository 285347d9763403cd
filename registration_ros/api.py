"""The library's entry points, which take arrays, Open3D clouds or paths."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.depth import Camera, checked_depth
from registration_ros.io.cloud_files import read_cloud
from registration_ros.io.occupancy import is_grid
from registration_ros.registration.checks import checked_cloud, checked_transform
from registration_ros.registration.fpfh import Features
from registration_ros.registration.multiway import Multiway, register_multiway
from registration_ros.registration.options import Options
from registration_ros.registration.pairwise import register_points
from registration_ros.registration.projective import register_images
from registration_ros.registration.result import Registration


def register(
    source: Any,
    target: Any,
    method: str = "auto",
    voxel: float | None = None,
    init: np.ndarray | None = None,
    *,
    features: tuple[Features, Features] | None = None,
    z_up: bool = False,
    **options: Any,
) -> Registration:
    """The transform that puts `source` on `target`. Use it only if the result is `accepted`.

    Each cloud is an N x 3 or N x 2 array, an Open3D cloud or a path. `init` is a 4 x 4 guess, `features` replaces FPFH
    with your own descriptors, and `options` are the other fields of `Options`. Bad input raises InputError.

    With `z_up`, the source is one scan and the target a whole map, both in metres. A Nav2 map YAML implies it.
    """
    if z_up or (isinstance(target, str | os.PathLike) and is_grid(os.fspath(target))):
        if _options(method, voxel, options) != Options() or features is not None:
            raise InputError("z_up, which a grid implies, takes no method, voxel, features or options; drop them")
        return _on_map(_points(source), target, init)
    return register_points(_points(source), _points(target), _options(method, voxel, options), init, features)


def register_depth(
    source: Any,
    target: Any,
    fx: float,
    fy: float,
    cx: float,
    cy: float,
    unit: float = 1.0,
    init: np.ndarray | None = None,
) -> Registration:
    """The method `projective`, on two depth images of one pinhole camera. `unit` is the metres in a step of depth."""
    start, camera = time.perf_counter(), Camera(float(fx), float(fy), float(cx), float(cy))
    source, target = checked_depth(source, camera, unit), checked_depth(target, camera, unit)
    if source.shape != target.shape:
        raise InputError(f"the depth images have shapes {source.shape} and {target.shape}; give two from one camera")
    result = register_images(source, target, camera, np.eye(4) if init is None else checked_transform(init, "init"))
    return replace(result, seconds=time.perf_counter() - start)


def register_many(clouds: Sequence[Any], method: str = "auto", voxel: float | None = None, **options: Any) -> Multiway:
    """The transforms that put several clouds, in any order and pose, into the frame of the first."""
    return register_multiway([_points(cloud) for cloud in clouds], _options(method, voxel, options))


def _on_map(source: Any, target: Any, init: np.ndarray | None) -> Registration:
    from registration_ros.config.settings import Settings
    from registration_ros.io.maps import load_map
    from registration_ros.localization.placing import place
    from registration_ros.localization.prior_map import PriorMap

    source, init = checked_cloud(source, "source"), None if init is None else checked_transform(init, "init")
    if isinstance(target, str | os.PathLike):
        target = load_map(os.fspath(target), Settings())
    start = time.perf_counter()
    if not isinstance(target, PriorMap):
        target = PriorMap.build(checked_cloud(_points(target), "target"), Settings())
    return replace(place(source, target, init), seconds=time.perf_counter() - start)


def _options(method: str, voxel: float | None, others: dict[str, Any]) -> Options:
    if unknown := others.keys() - Options.__annotations__.keys():
        raise InputError(f"there is no option {min(unknown)}; use {', '.join(Options.__annotations__)}")
    return Options(method, voxel, **others)


def _points(cloud: Any) -> Any:
    if isinstance(cloud, str | os.PathLike):
        return read_cloud(os.fspath(cloud))
    if hasattr(cloud, "to_legacy"):  # Open3D's tensor cloud
        cloud = cloud.to_legacy()
    if isinstance(cloud, np.ndarray) and cloud.ndim == 3 and cloud.shape[2] == 3:  # organized: NaN marks no return
        return cloud[np.isfinite(cloud).all(axis=2)]
    return np.asarray(cloud.points) if hasattr(cloud, "points") else cloud
