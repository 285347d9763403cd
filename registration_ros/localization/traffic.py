"""Keeps a fit from being carried along by something that moves.

A truck that fills a camera's view enters a growing map, and the next scans fit it well in the wrong place. Only the
wheels can tell. Slip sets them against the fit too, but it begins with a jump in their speed.
"""

from __future__ import annotations

import math

import numpy as np

from registration_ros.fitting.observability import weak_axes
from registration_ros.fitting.surface_icp import Fit
from registration_ros.geometry.se3 import compose, exp, invert, log, separation
from registration_ros.localization.motion import Motion, Prediction
from registration_ros.localization.scan import Scan, is_narrow

_ROLLING_ERROR = 0.02  # share of a step
_FIT_ERROR, _FIT_TURN_ERROR = 0.05, 0.002  # cells, radians
_DRAGGED = 9.0  # squared deviations
_CLEAR_AFTER = 1.0  # seconds in which fit and wheels agree


class Traffic:
    def __init__(self, cell: float) -> None:
        self._cell, self._wary_for = cell, 0.0

    def without_drag(self, motion: Motion, scan: Scan, wheels: Prediction, fit: Fit) -> Fit | None:
        """The fit with the wheels' position in place of its own, or None if its own can be believed."""
        if (fit.fitness < 0.5 and not self._wary_for) or motion.spinning or not motion.twist_known:
            return None
        poses, seconds = (wheels.T_map_base, fit.T_target_source), motion.seconds_to(scan)
        rolled, moved = (math.dist(T[:3, 3], motion.T_map_base[:3, 3]) for T in poses)
        miss = log(compose(invert(wheels.T_map_base), fit.T_target_source))
        # Not the wheels' learned noise: that comes from the fits, so a slow drag would teach it to bear a fast one.
        rolling = _ROLLING_ERROR**2 + wheels.covariance[6, 6]  # with the doubt in their scale
        dragged = miss[:2] @ miss[:2] > _DRAGGED * (rolling * rolled**2 + (_FIT_ERROR * self._cell) ** 2)
        collided = not self._wary_for and moved < 0.2 * rolled  # a dead stop out of the blue
        if dragged and not collided and is_narrow(scan.points):
            self._wary_for = _CLEAR_AFTER + seconds
        self._wary_for = max(self._wary_for - seconds, 0.0)
        if not self._wary_for:
            return None
        steered = separation(motion.T_map_base, wheels.T_map_base)[1]
        turned = miss[5] ** 2 > _DRAGGED * ((_ROLLING_ERROR * steered) ** 2 + _FIT_TURN_ERROR**2)
        kept = np.array([0, 0, 1, 1, 1, not turned]) * (fit.unfixed.diagonal() < 0.15)
        both, unfixed = np.outer(kept, kept), np.diag(1.0 - kept)
        T, velocity = compose(wheels.T_map_base, exp(miss * kept)), wheels.prior.velocity
        fit = fit._replace(T_target_source=T, velocity=velocity, information=fit.information * both)
        return fit._replace(bias=fit.bias * both, unfixed=unfixed, weak=weak_axes(unfixed))
