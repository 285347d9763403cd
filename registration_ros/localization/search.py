"""One search for the vehicle: a job that needs nothing but its arguments, so that any thread can run it."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np

from registration_ros.fitting.everywhere import best_poses
from registration_ros.fitting.field import MOST_POINTS, TILE
from registration_ros.fitting.floor import base_height
from registration_ros.fitting.likelihood import Evidence, Regions, assess, traced
from registration_ros.fitting.surface_icp import align, loose_prior, usual_noise
from registration_ros.fitting.window import Window
from registration_ros.geometry import se3
from registration_ros.geometry.distinct import distinct
from registration_ros.geometry.pages import visiting
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.localization.belief import Belief, Hint, believe
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.tracker import CERTAIN
from registration_ros.registration.fpfh import describe
from registration_ros.registration.ransac import propose

_PROPOSALS, _FINALISTS = 160, 10
_FEWER = 3  # times, after each heat
_GOOD = 0.75  # share on the map, with which nothing more is proposed
_FEATURE_VOXEL, _FEW_FEATURES = 5, 1000  # cells, or half that for a query with few such voxels


@dataclass(frozen=True)
class Search:
    prior: PriorMap
    query: np.ndarray  # N x 8, in the base frame; any prefix is an even sample
    planar: bool  # the query cannot tell height, roll and pitch
    level: bool  # the base's z is known to point up
    hint: Hint | None = None
    rivals: tuple[np.ndarray, ...] = ()  # the places that fitted last time
    region: tuple[float, ...] = ()  # xmin, ymin, xmax, ymax
    foreign: float = 0.0  # the last belief's
    up: np.ndarray | None = None  # in the base frame, by an IMU

    def run(self) -> tuple[Belief, float]:
        """And the seconds that it took."""
        started = time.perf_counter()
        belief = believe(self.prior, self.query, self.places(), self.hint, self.region, self.foreign)
        return belief, time.perf_counter() - started

    def places(self) -> list[Evidence]:
        """The distinct places that the proposers lead to, the likeliest first."""
        prior, hint = self.prior, self.hint
        guesses = [*self.rivals, *self._screened(self._on_floors(np.eye(4), prior.floors), _FINALISTS)]
        if self.up is not None and not self.planar and self.up[2] < math.cos(2 / TILE):  # as a hand-held sensor
            tilt = se3.from_xyz_rpy([0, 0, 0, math.atan2(self.up[1], self.up[2]), -math.asin(self.up[0]), 0])
            guesses += self._screened(self._on_floors(tilt, prior.floors), _FINALISTS)
        if self.region:  # the best place in a wrong region still wins, unless the others are heard too
            centre, half = (
                np.add(self.region[:2], self.region[2:]) / 2,
                np.subtract(self.region[2:], self.region[:2]) / 2,
            )
            guesses += self._screened(self._on_floors(np.eye(4), self._floors_near(centre, half)), _FINALISTS // 2)
        if hint is not None:
            T, floors = hint.T_map_base, self._floors_near(hint.T_map_base[:2, 3], hint.reach)
            near = [pose for pose in self._on_floors(self._tilt_of(T), floors) if hint.covers(pose)]
            guesses += self._screened(near[:_FINALISTS], _FINALISTS // 2) + [T] * (hint.has_height or prior.flat)
        if self.level and not self.planar and base_height(self.query[:, :3], prior.field.cell) > prior.field.cell:
            # With a sensor that TF has the wrong way up, the ceiling passes for a floor far below.
            guesses += self._screened(self._on_floors(np.diag([1.0, -1, -1, 1]), prior.floors), _FINALISTS // 2)
        found = self._weighed(guesses)
        if not self.planar and not (found and found[0].share > (1 / 2 if self.level else _GOOD)):
            found = self._weighed([*_poses(found), *self._screened(self._by_features(), _FINALISTS)])
            tilt = self._tilt_of(found[0].fit.T_target_source) if found else np.eye(4)
            if tilt[2, 2] < math.cos(1 / TILE):  # a leader that stands otherwise has not met its look-alikes yet
                found = self._weighed(
                    [*_poses(found), *self._screened(self._on_floors(tilt, prior.floors), _FINALISTS)]
                )
        return found

    def _fitted(self, points: np.ndarray, guesses: list[np.ndarray], reach: float, most: int) -> list[Evidence]:
        prior, surface = self.prior, self.prior.surface
        belief, noise, regions = loose_prior(surface, self.planar), usual_noise(surface), Regions.of(points, surface)
        noise += prior.thickness / _FINALISTS
        fits = (align(surface, points, guess, reach, belief, noise) for guess in visiting(guesses))
        found = [assess(surface, prior.walls, prior.extent, regions, fit) for fit in fits]
        found = sorted((one for one in found if np.isfinite(one.fit.T_target_source).all()), key=lambda one: -one.nats)
        return [found[k] for k in distinct(np.array(_poses(found)), points[:, :3], 2 * surface.size, most)]

    def _screened(self, proposals: np.ndarray | list[np.ndarray], most: int) -> list[np.ndarray]:
        """The most promising, by a quick fit of a few points, and then of some more."""
        found = self._fitted(self.query[: MOST_POINTS // 2], list(proposals), self.prior.field.cell, most * _FEWER)
        if len(found) > most:
            found = self._fitted(self.query[: MOST_POINTS * _FEWER], _poses(found), 0.0, most)
        return _poses(found)

    def _weighed(self, guesses: list[np.ndarray]) -> list[Evidence]:
        found = self._fitted(self.query, guesses, 2 * self.prior.surface.size, len(guesses))
        # Rays are dear, and seldom rescue a place that is far behind.
        close = [found[0].log_odds(one) < 2 * CERTAIN or k <= 1 for k, one in enumerate(found)]
        close = [
            near or bool(self.hint and self.hint.covers(one.fit.T_target_source))
            for near, one in zip(close, found, strict=True)
        ]
        surface, walls = self.prior.surface, self.prior.walls
        found = [one for near, one in zip(close, found, strict=True) if near]
        found = [traced(surface, walls, self.query, one) for one in visiting(found)]
        return sorted(map(self._firmed, found), key=lambda one: -one.nats)

    def _firmed(self, place: Evidence) -> Evidence:
        if not place.fit.weak:
            return place
        fit, field = place.fit, self.prior.field_near(place.fit.T_target_source[:3, 3])
        window = Window.around(field, self.query, fit.T_target_source, fit.velocity, 0.0, 0.0)
        return place._replace(fit=window.firmed(fit, np.eye(6)))

    def _floors_near(self, centre: np.ndarray, reach: np.ndarray | float) -> np.ndarray:
        field, floors = self.prior.field, self.prior.floors
        middles = se3.transform(field.T_map_grid, (floors + np.array([TILE / 2, TILE / 2, 0])) * field.cell)
        return floors[(np.abs(middles[:, :2] - centre) < reach + TILE * field.cell / math.sqrt(2)).all(axis=1)]

    def _tilt_of(self, T_map_base: np.ndarray) -> np.ndarray:
        roll, pitch = se3.to_xyz_rpy(se3.invert(self.prior.field.T_map_grid) @ T_map_base)[3:5]
        return se3.from_xyz_rpy([0, 0, 0, roll, pitch, 0])

    def _on_floors(self, tilt: np.ndarray, floors: np.ndarray) -> np.ndarray:
        T_floor_base, cell = tilt.copy(), self.prior.field.cell
        T_floor_base[2, 3] = 0.0 if self.planar else base_height(se3.transform(tilt, self.query[:, :3]), cell)
        return best_poses(self.prior.field, floors, self.query, T_floor_base, _PROPOSALS)

    def _by_features(self) -> np.ndarray:
        voxel = _FEATURE_VOXEL * self.prior.surface.size
        voxel /= 1 + (len(voxel_centroids(self.query[:, :3], voxel)) < _FEW_FEATURES)
        proposals = propose(describe(self.query[:, :3], voxel), self.prior.features(voxel))
        return np.array([proposal.T_target_source for proposal in proposals])


def _poses(found: list[Evidence]) -> list[np.ndarray]:
    return [one.fit.T_target_source for one in found]
