"""Loading or compiling the library's kernels ahead of their first use."""

from __future__ import annotations

import numpy as np

from registration_ros.registration.options import Options
from registration_ros.registration.pairwise import register_points


def warm_up(method: str = "goicp") -> None:
    """Everything that the method imports and compiles. The default needs every kernel."""
    x, y = np.random.default_rng(0).random((2, 400))
    points = np.column_stack([x, y, 0.3 * np.sin(5 * x * y)])
    register_points(points, points, Options(method, time_limit=1.0 if method == "goicp" else None))
