"""Linear algebra on a dozen rows, for kernels: at this size a LAPACK call costs more than the work."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.jit import inner


@inner
def inverse(A: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix, which needs no pivoting."""
    B, n = A.copy(), len(A)
    for k in range(n):
        pivot = 1.0 / B[k, k]
        B[k, k] = 1.0
        for j in range(n):
            B[k, j] *= pivot
        for i in range(n):
            if i != k:
                share, B[i, k] = B[i, k], 0.0
                for j in range(n):
                    B[i, j] -= share * B[k, j]
    return B


@inner
def whitener(A: np.ndarray) -> np.ndarray:
    """The inverse W of a positive definite matrix's Cholesky factor, so that W @ A @ W.T is the identity."""
    n, B, W = len(A), A.copy(), np.zeros(A.shape)
    for k in range(n):
        W[k, k] = 1.0
        for i in range(k + 1, n):
            share = B[i, k] / B[k, k]
            for j in range(n):
                B[i, j], W[i, j] = B[i, j] - share * B[k, j], W[i, j] - share * W[k, j]
        for j in range(n):
            W[k, j] /= math.sqrt(B[k, k])
    return W


@inner
def congruent(F: np.ndarray, A: np.ndarray) -> np.ndarray:
    """F @ A @ F.T, for a symmetric A."""
    rows, n = F.shape
    B, row = np.zeros((rows, rows)), np.zeros(n)
    for i in range(rows):
        for k in range(n):
            row[k] = 0.0
            for m in range(n):
                row[k] += F[i, m] * A[k, m]
        for j in range(i + 1):
            for k in range(n):
                B[i, j] += row[k] * F[j, k]
            B[j, i] = B[i, j]
    return B


@inner
def corner(A: np.ndarray, start: int, size: int) -> np.ndarray:
    """A copy of a square block on the diagonal."""
    B = np.zeros((size, size))
    for i in range(size):
        for j in range(size):
            B[i, j] = A[start + i, start + j]
    return B


@inner
def diagonalize(A: np.ndarray) -> np.ndarray:
    """Jacobi rotations leave the eigenvalues on the symmetric A's diagonal. Returns the eigenvectors as rows."""
    n = len(A)
    V = np.zeros((n, n))
    for k in range(n):
        V[k, k] = 1.0
    for _ in range(12):
        done = True
        for p in range(n):
            for q in range(p + 1, n):
                if A[p, q] ** 2 > 1e-12 * abs(A[p, p] * A[q, q]) + 1e-60:
                    done = False
                    theta = (A[q, q] - A[p, p]) / (2 * A[p, q])
                    t = math.copysign(1.0, theta) / (abs(theta) + math.sqrt(theta * theta + 1))
                    c = 1 / math.sqrt(t * t + 1)
                    s = t * c
                    for k in range(n):
                        A[k, p], A[k, q] = c * A[k, p] - s * A[k, q], s * A[k, p] + c * A[k, q]
                    for k in range(n):
                        A[p, k], A[q, k] = c * A[p, k] - s * A[q, k], s * A[p, k] + c * A[q, k]
                        V[p, k], V[q, k] = c * V[p, k] - s * V[q, k], s * V[p, k] + c * V[q, k]
        if done:
            break
    return V
