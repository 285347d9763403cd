"""The poses that agree best with the measured motions between them and with gravity: sparse, robust Gauss-Newton."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from registration_ros.geometry.se3 import compose, exp, invert, log
from registration_ros.jit import kernel

WORLD = -1  # the node that never moves
_OUTLIER = 25.0  # squared deviations at which an edge has lost half of its weight
_LEVEL_AXES = [0, 1, 5]
_SETTLED = 1e-3  # metres and radians


class Edge(NamedTuple):
    old: int
    new: int
    T_old_new: np.ndarray
    information: np.ndarray  # 6 x 6, in the new node's frame
    metres: float  # by which it may be off, at most
    radians: float
    closure: bool = False
    firm: bool = True  # or else only a guess, which joins nothing


@kernel
def adjoint(T: np.ndarray) -> np.ndarray:
    """Takes a small motion in T's own frame to the frame that T is in."""
    A = np.zeros((6, 6))
    for i in range(3):
        for j in range(3):
            A[i, j] = A[3 + i, 3 + j] = T[i, j]
            A[i, 3 + j] = T[(i + 1) % 3, 3] * T[(i + 2) % 3, j] - T[(i + 2) % 3, 3] * T[(i + 1) % 3, j]
    return A


def misses(poses: np.ndarray, edges: Sequence[Edge]) -> np.ndarray:
    """For each edge, the motion from where it would have the new node to where that is."""
    old, new, motions = (np.array([edge[k] for edge in edges]) for k in range(3))
    return _linearized(np.vstack([poses, np.eye(4)[None]]), old, new, motions)[0] if edges else np.zeros((0, 6))


def solve(
    poses: np.ndarray, edges: Sequence[Edge], ups: np.ndarray, flat: bool, believed: int, rounds: int
) -> np.ndarray:
    """Each node needs a way to WORLD. `ups` are in the nodes' frames, over their deviation in radians, or else 0.

    A true closure begins far off, so the last `believed` edges keep their whole weight at first.
    """
    from scipy.sparse import coo_matrix
    from scipy.sparse.linalg import splu

    old, new, motions, information = (np.array([edge[k] for edge in edges]) for k in range(4))
    count, poses = len(poses), np.vstack([poses, np.eye(4)[None]])
    axes = np.array(_LEVEL_AXES if flat else range(6))
    width, both = len(axes), np.append(axes, axes + 6)
    own = width * np.arange(count + 1)[:, None] + np.arange(width)
    columns, information, size = np.hstack([own[old], own[new]]), information[:, axes][:, :, axes], own.size
    pairs = [
        np.append(np.repeat(columns, 2 * width, 1), np.repeat(own[:-1], width, 1)),
        np.append(np.tile(columns, 2 * width), np.tile(own[:-1], width)),
    ]
    for turn in range(rounds):
        errors, slopes = _linearized(poses, old, new, motions)
        errors, slopes = errors[:, axes], slopes[:, axes][:, :, both]
        weights = 1 / (1 + np.einsum("ea,eab,eb->e", errors, information, errors) / _OUTLIER)
        if turn < rounds // 2:
            weights[len(edges) - believed :] = 1
        weighted = slopes.transpose(0, 2, 1) @ (information * weights[:, None, None])
        stiffness, pull = _gravity(poses[:-1], ups)
        entries = np.append(weighted @ slopes, stiffness[:, axes][:, :, axes])
        hessian = coo_matrix((entries, pairs), (size, size)).tocsc()[:-width, :-width]
        gradient = np.bincount(columns.ravel(), (weighted @ errors[:, :, None]).ravel(), size)[:-width]
        factors = splu(hessian, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        steps = np.zeros((count, 6))
        steps[:, axes] = -factors.solve(gradient + pull[:, axes].ravel()).reshape(count, width)
        _move(poses, steps)
        if np.abs(steps).max() < _SETTLED and (turn >= rounds // 2 or not believed):
            break
    return poses[:-1]


def _gravity(poses: np.ndarray, ups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's share of the normal equations. The tail is heavy, since odometry seldom knows of a ramp."""
    now, stiffness, pull = poses[:, 2, :3], np.zeros((len(poses), 6, 6)), np.zeros((len(poses), 6))
    errors, sharpness = np.cross(now, ups), np.linalg.norm(ups, axis=1)
    weights = sharpness / (1 + (errors**2).sum(axis=1))
    stiffness[:, 3:, 3:] = (np.eye(3) - now[:, :, None] * now[:, None]) * (weights * sharpness)[:, None, None]
    pull[:, 3:] = errors * weights[:, None]
    return stiffness, pull


@kernel
def _linearized(poses: np.ndarray, old: np.ndarray, new: np.ndarray, motions: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each edge's error, and its slopes by the old and the new node's own small motions."""
    errors, slopes = np.empty((len(old), 6)), np.zeros((len(old), 6, 12))
    for e in range(len(old)):
        T_old_new = compose(invert(poses[old[e]]), poses[new[e]])
        miss = compose(invert(motions[e]), T_old_new)
        error, back, own = log(miss), adjoint(invert(T_old_new)), np.zeros((6, 6))
        for i in range(3):
            own[3 + i, 3 + i] = 1.0
            for j in range(3):
                own[i, j] = miss[i, j]
        back = compose(own, back)
        for i in range(6):
            errors[e, i] = error[i]
            for j in range(6):
                slopes[e, i, j], slopes[e, i, 6 + j] = -back[i, j], own[i, j]
    return errors, slopes


@kernel
def _move(poses: np.ndarray, steps: np.ndarray) -> None:
    for n in range(len(steps)):
        moved = exp(log(compose(poses[n], exp(steps[n]))))
        for i in range(3):
            for j in range(4):
                poses[n, i, j] = moved[i, j]
