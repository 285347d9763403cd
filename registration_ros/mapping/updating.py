"""What a new drive changes in an old map: in its cloud, and in the grid that a user may have painted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from registration_ros.geometry.surface import Surface
from registration_ros.geometry.voxels import voxelize
from registration_ros.localization.prior_map import PriorMap
from registration_ros.mapping.floor_plan import FloorPlan
from registration_ros.mapping.fusion import seen_through, sightings
from registration_ros.mapping.keyframes import Placed

_LONGEST_LOAD = 2.0  # metres across
_BRUSH = 5  # cells: the widest gap in a painted shape that is taken for a part of it


class OldMap(NamedTuple):
    prior: PriorMap
    points: np.ndarray
    plan: FloorPlan | None
    traced: bool  # the points were taken from the grid, so they may be paint

    def moved(self, shift: np.ndarray, height: float | None) -> OldMap:
        """With every point at `height`, if that is given."""
        points, plan = self.points + shift, self.plan
        if height is not None:
            points[:, 2] = height
        return self._replace(points=points, plan=plan and plan._replace(corner=plan.corner + shift[:2]))


def changes(old: OldMap, now: np.ndarray, voxel: float, placed: Placed) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The old points that are kept, the new ones that are added, and the old ones that are removed."""
    flat = old.prior.flat
    gone = _gone(old.points, now, voxel, placed, flat)
    kept = old.points[~gone]
    return kept, _new(kept, _beside(kept, now, voxel), old.prior.surface.size, flat), old.points[gone]


def repainted(
    old: OldMap, fresh: FloorPlan, before: np.ndarray, added: np.ndarray, removed: np.ndarray, floor: np.ndarray
) -> FloorPlan:
    """The old grid, changed only where the cloud has. Where the two differed, that is a user's doing, and stays.

    `fresh` is drawn from the new cloud and the drive's rays, and `before` are the old cloud's obstacles.
    """
    from scipy import ndimage

    assert old.plan is not None
    (column, row), (rows, columns) = np.rint((old.plan.corner - fresh.corner) / fresh.resolution), old.plan.free.shape
    occupied, free = np.zeros((2, *fresh.free.shape), bool)
    window = np.s_[int(row) : int(row) + rows, int(column) : int(column) + columns]
    occupied[window], free[window] = old.plan.occupied, old.plan.free
    stood, new = fresh.cells_of(before), fresh.cells_of(added)
    painted = ndimage.minimum_filter(ndimage.maximum_filter(occupied & ~stood, _BRUSH), _BRUSH)
    erased = ndimage.maximum_filter(free & stood, 3)
    cleared = occupied & fresh.cells_of(removed) & ~fresh.occupied & ~painted
    if old.traced:  # rays pass through paint too, so what is longer than a load is taken for that
        shapes = ndimage.label(ndimage.maximum_filter(cleared, _BRUSH))[0]
        sizes = [np.hypot(*(side.stop - side.start - _BRUSH for side in box)) for box in ndimage.find_objects(shapes)]
        cleared &= (np.array([0.0, *sizes]) * fresh.resolution < _LONGEST_LOAD)[shapes]
    occupied = (occupied & ~cleared) | (fresh.occupied & new & ~erased)
    free |= fresh.free | cleared | (fresh.cells_of(floor) & new)
    return fresh._replace(occupied=occupied, free=free & ~occupied)


def _gone(before: np.ndarray, now: np.ndarray, voxel: float, placed: Placed, flat: bool) -> np.ndarray:
    """Which old points the drive saw through. What it did not see stays."""
    centroids, labels = voxelize(before, voxel)
    # Today's surfaces are there too, so that a ray knows when it is clear of the one that it hits.
    hits, passes = sightings(np.vstack([centroids, _beside(centroids, now, voxel)]), voxel, placed)
    return seen_through(centroids, voxel, hits[: len(centroids)] + 0.5, passes[: len(centroids)], flat)[labels]


def _beside(old: np.ndarray, now: np.ndarray, voxel: float) -> np.ndarray:
    """Those of today's points whose voxel holds no old one, so that no number of updates can crowd a map."""
    labels = voxelize(np.vstack([old, now]), voxel)[1]
    return now[labels[len(old) :] > labels[: len(old)].max(initial=-1)]


def _new(kept: np.ndarray, now: np.ndarray, cell: float, flat: bool) -> np.ndarray:
    """Those of today's points that lie on no old surface. The rest would only blur it."""
    if not len(kept) or not len(now):
        return now
    scale = (1, 1, not flat)
    surface = Surface.of(kept * scale, cell, flat)
    nearest = surface.nearest(now * scale)
    offsets, normals = now * scale - surface.patches[nearest, :3], surface.patches[nearest, 3:6]
    known = (np.abs(np.einsum("ij,ij->i", offsets, normals)) < 0.4 * cell) & (np.linalg.norm(offsets, axis=1) < cell)
    return now[~known | (nearest < 0)]
