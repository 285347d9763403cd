"""The target as the normal distributions transform sees it (Biber and Strasser, 2003; Magnusson, 2009)."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry.voxels import voxelize


def gaussians(points: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of five points or more, its mean, and its inverse covariance times a fixed variance."""
    means, labels = voxelize(points, cell)
    offsets, counts = points - means[labels], np.bincount(labels)
    covariances = np.zeros((len(means), 3, 3))
    np.add.at(covariances, labels, offsets[:, :, None] * offsets[:, None, :])
    full = counts >= 5
    floor = (cell / 40) ** 2  # a flat cell would otherwise be infinitely sharp
    return means[full], floor * np.linalg.inv(covariances[full] / (counts[full, None, None] - 1) + floor * np.eye(3))
