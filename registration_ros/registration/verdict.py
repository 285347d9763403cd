"""Whether a pose can be trusted, given its rivals."""

from __future__ import annotations

from collections.abc import Sequence

from registration_ros.registration.evidence import Evidence

REASONS = {
    "accepted": "the surfaces coincide, hold every direction, and fit in no other way that was found",
    "too few points": "the clouds share too few points to show that their surfaces coincide",
    "low overlap": "too little of either cloud lies on the other; they may not show the same thing",
    "poor fit": "the surfaces come near each other but do not coincide",
    "degenerate": "the shared surface can slide or turn on itself, as a plane, a corridor or a cylinder does",
    "symmetric": "another pose fits about as well, or the clouds share only a bare corner",
    "local minimum": "another pose fits better; start nearer to it, or use the method auto",
}

_LEAST_OVERLAP = 0.3
_LEAST_PATCHES = 80
_LEAST_GRIP = 0.003
_LEAST_DETAIL = 0.15


def judge(own: Evidence, rivals: Sequence[Evidence], smaller: int) -> str:
    """A key of REASONS. The rivals are poses well apart from this one; the smaller cloud has `smaller` patches."""
    if own.patches < _LEAST_PATCHES and (smaller * _LEAST_OVERLAP < _LEAST_PATCHES or own.overlap >= _LEAST_OVERLAP):
        return "too few points"
    if own.overlap < _LEAST_OVERLAP:
        return "low overlap"
    if own.grip < max(_LEAST_GRIP, 3 / own.patches) and own.conflict < 0.12:
        return "degenerate"
    # The less two clouds share, and the less of it holds the pose, the likelier a chance fit: it must be cleaner.
    if own.conflict > min(0.16 * own.overlap, 0.03 + 3 * own.grip, 0.12):
        return "poor fit"
    # Less overlap does not refute a rival, since each cloud may show a different part. Only conflict does.
    chance = 0.1 if smaller < 1200 or own.overlap < 0.55 else 0.0  # sparse or wiry clouds make rough planes
    viable = [
        rival
        for rival in rivals
        if rival.overlap > 0.5 * own.overlap
        and rival.conflict < min(2 * own.conflict + 0.01, own.conflict + 0.04) + chance
        and (rival.overlap > 0.8 * own.overlap or rival.grip >= _LEAST_GRIP)
    ]
    better = [rival for rival in rivals if rival.score > 1.25 * own.score and rival.conflict < own.conflict]
    if better:
        return "local minimum"
    # Any corner fits any other, in three ways, whether or not the search found them.
    bare_corner = own.overlap < 0.85 and own.detail < _LEAST_DETAIL
    return "symmetric" if viable or bare_corner else "accepted"
