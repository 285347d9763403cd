"""Whether a pose can be accepted, given its agreement and that of its rivals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from registration_ros.registration.agreement import Agreement

REASONS = {
    "accepted": "the surfaces coincide and hold every direction, and no other pose that was found is as likely",
    "too few points": "the clouds share too few points to show that their surfaces coincide",
    "low overlap": "too little of either cloud lies on the other; they may not show the same thing",
    "poor fit": "the surfaces come near each other but do not coincide",
    "degenerate": "the shared surface can slide or turn on itself, as a plane, a corridor or a cylinder does",
    "symmetric": "another pose fits about as well, or the clouds share only a bare corner; "
    "give a local method a guess that you trust",
    "local minimum": "another pose fits better; start nearer to it, or use the method auto",
    "mirrored": "the source's mirror image fits better; one cloud may have left-handed axes",
}

MARGIN = 2.5  # log odds by which a pose must lead each rival: 12 to 1
_ACCEPTED = 0.5  # log odds
# The best of many chance fits leads the next by little. Half of a lead beyond this, or short of it, adds to the odds.
_CHANCE_LEAD, _MOST_FROM_LEAD = 6.0, 2.0
_LEAST_GRIP = 0.003
_LEAST_DETAIL = 0.01  # any corner fits any other, whether or not the search found them
_USUAL_DETAIL = 0.2
_MOST_EDGES = 0.15  # more excuse nothing more: a fog of strays has the most
_WHOLE = 0.85  # the overlap at which even a bare corner is the same one
_MOST_BY_CHANCE = 0.55  # overlap
_LITTLE = 0.3  # the overlap below which a refusal is put down to it


class Model(NamedTuple):
    """Logistic regression of right against wrong poses, on the logarithm of each figure of the agreement."""

    constant: float
    conflict: float
    detail: float
    grip: float
    overlap: float
    edges: float  # rough and cluttered surfaces have many, and conflict more even in the right pose
    extensive: float  # added where most of a cloud is shared and is more than planes, which chance does not bring about
    least_patches: int
    least_support: float  # patches that must resist each motion where nothing is shared; fewer as more is
    least_overlap: float

    def log_odds(self, agreement: Agreement) -> float:
        """That the pose is right. Each figure has a floor, below which it tells nothing more."""
        extensive = min(max((agreement.overlap - _MOST_BY_CHANCE) / (_WHOLE - _MOST_BY_CHANCE) * 2, 0), 1)
        return (
            self.constant
            + self.extensive * extensive * min(agreement.detail / _USUAL_DETAIL, 1)
            + self.conflict * math.log(_conflict(agreement))
            + self.detail * math.log(agreement.detail + 0.03)
            + self.grip * math.log(agreement.grip + 0.002)
            + self.overlap * math.log(agreement.overlap + 0.01)
            + self.edges * math.log(min(agreement.edges, _MOST_EDGES) + 0.01)
        )


SURFACES = Model(-9.9, -6.0, 2.1, 1.3, 0.8, 2.0, 3.0, least_patches=80, least_support=6.0, least_overlap=0.1)
OUTLINES = Model(3.4, -1.6, 1.3, 0.5, 2.9, 0.6, 0.0, least_patches=20, least_support=1.5, least_overlap=0.3)


def lookalikes(model: Model, own: Agreement, rivals: Sequence[Agreement]) -> list[Agreement]:
    """The rivals that the clouds alone do not rule out."""
    odds = model.log_odds(own)
    return [
        rival
        for rival in rivals
        if model.log_odds(rival) > odds - MARGIN
        # Somewhat less overlap does not refute a rival, since each cloud may show a different part.
        or (model.log_odds(rival) > MARGIN and rival.overlap > 0.5 * own.overlap and not _cleaner(own, rival))
    ]


def judge(model: Model, own: Agreement, rivals: Sequence[Agreement], smaller: int, guessed: bool = False) -> str:
    """A key of REASONS. The rivals are poses well apart from this one; the smaller cloud has `smaller` patches.

    A pose is `guessed` if the user's guess singles it out: it then needs no detail, and no lead over its lookalikes.
    """
    if own.patches < model.least_patches and (smaller * _LITTLE < model.least_patches or own.overlap >= _LITTLE):
        return "too few points"
    if own.patches < model.least_patches or own.overlap < model.least_overlap:
        return "low overlap"
    if own.grip < max(_LEAST_GRIP, model.least_support * (1 - own.overlap) / own.patches):
        return "degenerate"
    odds = model.log_odds(own)
    if any(model.log_odds(rival) > max(odds + MARGIN, _ACCEPTED) and _cleaner(rival, own) for rival in rivals):
        return "local minimum"
    lead = odds - max((model.log_odds(rival) for rival in rivals), default=odds - _CHANCE_LEAD)
    needed = _ACCEPTED - min(max((lead - _CHANCE_LEAD) / 2, 0 if guessed else -_MOST_FROM_LEAD), _MOST_FROM_LEAD)
    if model.log_odds(own._replace(detail=max(own.detail, _USUAL_DETAIL))) < needed:
        return "low overlap" if own.overlap < _LITTLE else "symmetric" if odds > _ACCEPTED else "poor fit"
    bare = own.overlap < _WHOLE and (odds < needed or own.detail < _LEAST_DETAIL)
    return "symmetric" if not guessed and (bare or lookalikes(model, own, rivals)) else "accepted"


def _conflict(agreement: Agreement) -> float:
    """With one conflict more than was seen, since a small overlap may show none by luck."""
    return agreement.conflict + 1 / (agreement.patches + 1) + 0.003


def _cleaner(one: Agreement, other: Agreement) -> bool:
    return 1.5 * _conflict(one) < _conflict(other)
