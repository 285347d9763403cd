"""Poses between two 2D outlines: at each heading, every pair of parallel patches votes for a shift."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.distinct import distinct
from registration_ros.geometry.patches import THICKNESS
from registration_ros.jit import kernel
from registration_ros.registration.matching import subset

# Lengths are in voxels.
_HEADINGS = 120
_PARALLEL = math.radians(15)
_BIN = 2.0  # of the shifts: about what half a step of heading moves a typical point
_PEAKS = 3  # at each heading
_DISTINCT = 3.0
_THICKEST = 0.25  # the variance beyond which a patch has no direction
_MOST_VOTERS = 400
_MOST_BINS = 2048  # along each axis; a wider target wraps round


def vote(source: np.ndarray, target: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` distinct T_target_source, most votes first, from the patches of two flat surfaces of unit cells."""
    source, target = (patches[patches[:, THICKNESS] < _THICKEST].astype(float) for patches in (source, target))
    if not len(source) or not len(target):
        return np.zeros((0, 4, 4))
    source = source[subset(len(source), _MOST_VOTERS)]
    facing, directions = (np.arctan2(patches[:, 4], patches[:, 3]) % math.pi for patches in (source, target))
    order = np.argsort(directions, kind="stable")
    # Listed twice, so that a range of directions may pass the half turn.
    directions, places = np.append(directions[order], directions[order] + math.pi), np.tile(target[order, :2], (2, 1))
    # Patches that face a rare way fix more than those of one long wall.
    alike = (np.abs(np.sin(facing[:, None] - facing)) < math.sin(_PARALLEL)).sum(axis=1)
    width = np.ptp(places, axis=0).max() + np.ptp(source[:, :2], axis=0).max()
    tally = np.zeros((min(1 << int(width / _BIN).bit_length(), _MOST_BINS),) * 2, np.float32)
    poses, peaks = np.zeros((_HEADINGS, _PEAKS, 4, 4)), np.zeros((_HEADINGS, _PEAKS, 3))
    for k, heading in enumerate(np.arange(_HEADINGS) * 2 * math.pi / _HEADINGS):
        poses[k] = se3.from_xyz_rpy([0, 0, 0, 0, 0, heading])
        lowest = (facing + heading - _PARALLEL) % math.pi
        starts, stops = np.searchsorted(directions, [lowest, lowest + 2 * _PARALLEL])
        _count(source[:, :2] @ poses[k, 0, :2, :2].T, alike**-0.5, places, starts, stops, tally, peaks[k])
    poses[:, :, :2, 3], votes = peaks[:, :, :2], peaks[:, :, 2].ravel()
    ranked = poses.reshape(-1, 4, 4)[np.argsort(-votes, kind="stable")[: np.count_nonzero(votes)]]
    return ranked[distinct(ranked, source[:, :3], _DISTINCT, count)]


@kernel
def _count(
    voters: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    tally: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Fills `peaks` with rows of a shift's x, y and votes. The tally is zero before and after."""
    mask, least = len(tally) - 1, 0
    for clearing in range(2):
        for i in range(len(voters)):
            for j in range(starts[i], stops[i]):
                x, y = places[j, 0] - voters[i, 0], places[j, 1] - voters[i, 1]
                row, column = math.floor(x / _BIN) & mask, math.floor(y / _BIN) & mask
                if not clearing:
                    tally[row, column] += weights[i]
                    continue
                if tally[row, column] > peaks[least, 2]:
                    peaks[least, 0], peaks[least, 1], peaks[least, 2] = x, y, tally[row, column]
                    for k in range(len(peaks)):
                        least = k if peaks[k, 2] < peaks[least, 2] else least
                tally[row, column] = 0
