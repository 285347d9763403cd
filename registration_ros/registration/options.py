"""What can be asked of a registration. Nothing needs to be."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real

from registration_ros.errors import InputError

LOCAL_METHODS = ("point", "plane", "gicp", "ndt")
METHODS = ("auto", "ransac", "fgr", "teaser", "goicp", "cpd", *LOCAL_METHODS, "projective")
KERNEL_NAMES = ("none", "huber", "cauchy", "geman-mcclure", "tukey", "welsch")
# The methods that each option applies to.
_SCOPE = {
    "voxel": METHODS[:-1],
    "cutoff": METHODS[:-1],
    "iterations": (*LOCAL_METHODS, "cpd"),
    "levels": LOCAL_METHODS,
    "kernel": LOCAL_METHODS,
    "trim": (*LOCAL_METHODS, "goicp", "cpd"),
    "dense": ("ransac",),
    "time_limit": ("goicp",),
    "refine": ("ransac", "fgr", "teaser", "goicp", "cpd"),
}


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the method. Lengths are in the clouds' unit."""

    method: str = "auto"
    voxel: float | None = None
    cutoff: float | None = None  # between paired points, in the local methods and in fitness and rmse
    iterations: int | None = None  # at each level
    levels: int | None = None  # coarse to fine; each doubles the voxel and the cutoff
    kernel: str | None = None
    trim: float | None = None  # share of the worst pairs to leave out
    dense: bool | None = None  # rank RANSAC's poses by overlap, not only by matches
    time_limit: float | None = None
    refine: bool | None = None  # finish with a point-to-plane fit

    def __post_init__(self) -> None:
        for name, choices in (("method", METHODS), ("kernel", (None, *KERNEL_NAMES))):
            if getattr(self, name) not in choices:
                raise InputError(
                    f"{name} {getattr(self, name)!r} is unknown; use one of {', '.join(filter(None, choices))}"
                )
        for name in ("voxel", "cutoff", "time_limit"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise InputError(f"{name} is {value!r}; give a positive number, or leave it out")
        for name, most in (("iterations", 10_000), ("levels", 8)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= most):
                raise InputError(f"{name} is {value!r}; give a whole number from 1 to {most:,}")
        if self.trim is not None and not (isinstance(self.trim, Real) and 0 <= float(self.trim) < 1):
            raise InputError(f"trim is {self.trim!r}; give a share from 0 to below 1")
        for name, methods in _SCOPE.items():
            if getattr(self, name) is not None and self.method not in methods:
                raise InputError(
                    f"{name} does not apply to the method {self.method}; drop it, or use {', '.join(methods)}"
                )
