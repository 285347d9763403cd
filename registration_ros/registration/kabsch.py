"""The best rigid motion or similarity between paired points, in closed form (Kabsch; Umeyama)."""

from __future__ import annotations

import numpy as np

from registration_ros.errors import InputError


def kabsch(
    source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None, scale: bool = False
) -> np.ndarray:
    """T_target_source for paired rows: 3 x 3 in 2D, 4 x 4 in 3D. Never a reflection.

    With `scale`, the upper left block is the scale times the rotation.
    """
    source, target = np.asarray(source, float), np.asarray(target, float)
    if source.shape != target.shape or source.ndim != 2 or source.shape[1] not in (2, 3):
        raise InputError(f"shapes {source.shape} and {target.shape} do not pair up; give two N x 2 or N x 3 arrays")
    weights = np.ones(len(source)) if weights is None else np.asarray(weights, float)
    if not (np.isfinite(source).all() and np.isfinite(target).all()):
        raise InputError("some points are NaN or infinite; drop those pairs")
    if weights.shape != (len(source),) or not np.isfinite(weights).all() or (weights < 0).any():
        raise InputError("the weights are not valid; give one finite, non-negative weight for each pair")
    size = source.shape[1]
    for points in (source[weights > 0], target[weights > 0]):
        if (
            len(points) < size
            or np.linalg.matrix_rank(points - points[0], 1e-7 * np.ptp(points, axis=0).max()) < size - 1
        ):
            shape = "are not on one line" if size == 3 else "differ"
            raise InputError(f"these pairs do not fix a rotation; give at least {size} whose points {shape}")
    return fit_pairs(source, target, weights, scale)


def fit_pairs(source: np.ndarray, target: np.ndarray, weights: np.ndarray, scale: bool = False) -> np.ndarray:
    """`kabsch` with no checks. K x N weights give K transforms."""
    source_origin, target_origin = source[0], target[0]  # keeps the precision of large coordinates
    source, target, size = source - source_origin, target - target_origin, source.shape[1]
    weights = weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
    source_mean, target_mean = weights @ source, weights @ target
    products = weights @ (target[:, :, None] * source[:, None, :]).reshape(len(source), -1)
    covariance = products.reshape(*weights.shape[:-1], size, size) - target_mean[..., None] * source_mean[..., None, :]
    linear = nearest_rotation(covariance)
    if scale:
        variance = weights @ (source**2).sum(axis=1) - (source_mean**2).sum(axis=-1)
        linear *= ((linear * covariance).sum(axis=(-1, -2)) / variance)[..., None, None]
    T = np.zeros((*weights.shape[:-1], size + 1, size + 1))
    T[..., :size, :size], T[..., size, size] = linear, 1.0
    T[..., :size, size] = target_origin + target_mean - (linear @ (source_origin + source_mean)[..., None])[..., 0]
    return T


def nearest_rotation(matrices: np.ndarray) -> np.ndarray:
    U, _, Vt = np.linalg.svd(matrices)
    U[..., -1] *= np.sign(np.linalg.det(U @ Vt))[..., None]
    return U @ Vt
