"""Exact nearest neighbours. Queries release the GIL."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.spatial import cKDTree


def kd_tree(points: np.ndarray) -> cKDTree:
    from scipy.spatial import cKDTree  # slow to import, and plain tracking never needs it

    return cKDTree(points, balanced_tree=False, compact_nodes=False)
