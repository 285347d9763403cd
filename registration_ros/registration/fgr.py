"""Fast Global Registration (Zhou, Park and Koltun, 2016), by Open3D's solver."""

from __future__ import annotations

import numpy as np

from registration_ros.registration.matching import matched_points, tuple_test


def fgr(source: np.ndarray, target: np.ndarray, tolerance: float, seed: int = 0) -> np.ndarray | None:
    """T_target_source from matched rows of points, or None if too few pass the tuple test."""
    import open3d as o3d

    source, target = matched_points(source, target, tolerance)
    rows = tuple_test(source, target, seed=seed)  # Open3D's own test draws from a generator that the process shares
    if len(rows) < 10:
        return None
    centres = source[rows].mean(axis=0), target[rows].mean(axis=0)
    size = float(np.linalg.norm(source[rows] - centres[0], axis=1).max())
    clouds = [
        o3d.geometry.PointCloud(o3d.utility.Vector3dVector((points[rows] - centre) / size))
        for points, centre in zip((source, target), centres, strict=True)
    ]
    api = o3d.pipelines.registration
    # The solver anneals a squared distance down to this value.
    option = api.FastGlobalRegistrationOption(
        use_absolute_scale=True,
        decrease_mu=True,
        maximum_correspondence_distance=(tolerance / size) ** 2,
        iteration_number=96,
        tuple_test=False,
    )
    pairs = o3d.utility.Vector2iVector(np.repeat(np.arange(len(rows), dtype=np.int32)[:, None], 2, axis=1))
    T = np.array(api.registration_fgr_based_on_correspondence(clouds[0], clouds[1], pairs, option).transformation)
    T[:3, 3] = size * T[:3, 3] + centres[1] - T[:3, :3] @ centres[0]
    return T if np.isfinite(T).all() else None
