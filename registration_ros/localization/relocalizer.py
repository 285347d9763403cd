"""From lost to found: gathers a trail and sends searches off. The places that fit ride on an odometer meanwhile."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.localization.belief import Belief, Hint
from registration_ros.localization.estimate import Hypothesis
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.search import Search
from registration_ros.localization.tracker import Step
from registration_ros.localization.trail import Trail

_PAUSE, _LONGEST_PAUSE = 0.1, 1.0  # seconds between searches: a share of the time spent searching, up to a limit
_FADING = 0.95  # of the signs of another building, from one search to the next
_DRIFT = 0.02  # share of the way driven, by which a hint widens

Submit = Callable[[Search], "Future[tuple[Belief, float]]"]


class Found(NamedTuple):
    T_map_base: np.ndarray
    information: np.ndarray


class Relocalizer:
    def __init__(self, prior: PriorMap, submit: Submit) -> None:
        self.prior, self._submit = prior, submit
        self.belief: Belief | None = None  # the last search's
        self.hint: Hint | None = None  # for the instant of the next step, or else of the last
        self._trail, self._T_trail_base = Trail(prior.surface.size), np.eye(4)
        self._T_searched_trail = np.eye(4)  # from the base at the last search's instant
        self._pending: tuple[Future[tuple[Belief, float]], np.ndarray] | None = None
        self._began_ns = self._due_ns = 0
        self._stepped = self._hint_is_new = False

    @property
    def hypotheses(self) -> tuple[Hypothesis, ...]:
        T_searched_base = self._T_searched_trail @ self._T_trail_base
        fits = [place.fit for place in self.belief.places] if self.belief else []
        return tuple(Hypothesis(fit.T_target_source @ T_searched_base, fit.fitness) for fit in fits)

    def suggest(self, hint: Hint) -> None:
        """The hint is for the instant of the next step."""
        self.hint, self._hint_is_new, self._due_ns = hint, True, 0
        self.cancel()

    def step(self, step: Step, settings: Settings, unseen: bool) -> Found | None:
        """Takes an odometer's step. Its first, and one after a while `unseen`, void the trail and any search of it."""
        scan, T = step.scan, step.fit.T_target_source
        if step.guess is None or unseen or not self._stepped:
            self.cancel()
            self._trail, self.belief = Trail(self.prior.surface.size), None
            self._began_ns, self._due_ns = scan.stamp_ns, 0
        if self.hint and not self._hint_is_new:
            spread = self.hint.spread + _DRIFT * float(np.linalg.norm(step.motion[:3]))
            odds = self.hint.odds * (step.guess is not None)  # or else the vehicle may have been moved
            self.hint = Hint(self.hint.T_map_base @ se3.exp(step.motion), odds, spread, self.hint.has_height)
        self._trail.add(step)
        self._T_trail_base, self._stepped, self._hint_is_new = T, True, False
        if self._pending is None and scan.stamp_ns >= self._due_ns:
            region = tuple(limit - self.prior.origin[k % 2] for k, limit in enumerate(settings.search_region))
            rivals = tuple(place.T_map_base for place in self.hypotheses)
            planar, level = scan.flat or self.prior.flat, scan.T_odom_base is not None
            foreign = _FADING * self.belief.foreign if self.belief else 0.0
            search = Search(self.prior, self._trail.query(), planar, level, self.hint, rivals, region, foreign, scan.up)
            self._pending = self._submit(search), se3.invert(T)
        if self._pending is None or not self._pending[0].done():
            return None
        (future, self._T_searched_trail), self._pending = self._pending, None
        self.belief = future.result()[0]
        self._due_ns = scan.stamp_ns + round(min(_PAUSE * (scan.stamp_ns - self._began_ns), _LONGEST_PAUSE * 1e9))
        # The query holds this scan too, so what it says of the pose counts for less.
        return (
            Found(self.hypotheses[0].T_map_base, _DRIFT * self.belief.places[0].fit.information)
            if self.belief.certain
            else None
        )

    def cancel(self) -> None:
        if self._pending is not None:
            self._pending[0].cancel()
        self._pending = None
