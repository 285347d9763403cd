"""Loading or compiling the library's kernels ahead of their first use."""

from __future__ import annotations

import numpy as np

from registration_ros.registration.options import Options
from registration_ros.registration.pairwise import register_points


def warm_up(method: str | None = None) -> None:
    """Everything that the method imports and compiles; without one, every kernel."""
    x, y = np.mgrid[:20, :20].reshape(2, -1)[::-1] / 20
    points = np.column_stack([x, y, np.ones(400)]) * (2 + 0.3 * np.sin(5 * x * y))[:, None]
    for name in (method,) if method else ("goicp", "projective"):
        register_points(points, points, Options(name, time_limit=1.0 if name == "goicp" else None))
    if not method:
        outline = np.column_stack([x + y / 20, np.sin(7 * (x + y / 20))])
        register_points(outline, outline, Options())
