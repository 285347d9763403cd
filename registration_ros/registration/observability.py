"""Which directions of motion a fit leaves open."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry.small_matrices import diagonalize
from registration_ros.jit import inner

AXES = ("x", "y", "z", "roll", "pitch", "yaw")


@inner
def weak_projector(H: np.ndarray, lever: float, least: float) -> np.ndarray:
    """The 6 x 6 projector onto the motions about which H[:6, :6] knows less than `least`.

    A rotation is measured by how far it moves a point at `lever`, which makes it comparable with a translation.
    """
    scaled, weak = np.zeros((6, 6)), np.zeros((6, 6))
    for i in range(6):
        for j in range(6):
            scaled[i, j] = H[i, j] / ((lever if i > 2 else 1.0) * (lever if j > 2 else 1.0))
    vectors = diagonalize(scaled)
    for k in range(6):
        if scaled[k, k] <= least:
            for i in range(6):
                for j in range(6):
                    weak[i, j] += vectors[k, i] * vectors[k, j] * (lever if j > 2 else 1.0) / (lever if i > 2 else 1.0)
    return weak


def weak_axes(projector: np.ndarray) -> tuple[str, ...]:
    """The names of the axes that take a real part in the weak motions."""
    return tuple(name for name, share in zip(AXES, projector.diagonal().tolist(), strict=True) if share > 0.15)
