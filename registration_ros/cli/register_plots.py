"""Pictures of a registration and of its tuning studies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from registration_ros.geometry import se3
from registration_ros.io.atomic import atomic_write
from registration_ros.registration.matching import subset
from registration_ros.registration.result import Registration
from registration_ros.registration.studies import BasinPoint, VoxelPoint


def plot_alignment(path: Path, source: np.ndarray, target: np.ndarray, result: Registration) -> None:
    """Before and after, from two sides, and the error at each iteration if the method has one."""
    source, target = (points[subset(len(points), 15_000)] for points in (source, target))
    figure = Figure((14 if result.errors else 10, 8), layout="constrained")
    grid = figure.add_gridspec(2, 3 if result.errors else 2)
    for column, (title, moved) in enumerate((("before", source), ("after", se3.transform(result.transform, source)))):
        for row, upright in enumerate((1, 2)):
            axes = figure.add_subplot(grid[row, column], title=title, xlabel="x", ylabel="xyz"[upright])
            for points, label in ((target, "target"), (moved, "source")):
                axes.plot(points[:, 0], points[:, upright], ".", markersize=1, alpha=0.5, label=label, rasterized=True)
            axes.set_aspect("equal", "datalim")
            axes.locator_params(nbins=5)
    figure.axes[0].legend(markerscale=10, loc="upper right")
    if result.errors:
        figure.add_subplot(grid[:, 2], xlabel="iteration", ylabel="RMS residual").plot(result.errors, ".-")
    figure.suptitle(f"{result.method}: {result.reason}; fitness {result.fitness:.2f}, RMSE {result.rmse:.3g}")
    _save(figure, path)


def plot_basin(path: Path, points: Sequence[BasinPoint], method: str) -> None:
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(title=f"Basin of convergence: {method}", ylim=(-3, 103))
    axes.plot([math.degrees(point.angle) for point in points], [100 * point.success for point in points], "o-")
    axes.set(xlabel="initial error (degrees)", ylabel="success (%)")
    _save(figure, path)


def plot_voxel_sweep(path: Path, points: Sequence[VoxelPoint], method: str) -> None:
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(title=f"Voxel sizes: {method} (hollow: not accepted)", xscale="log", yscale="log")
    for point in points:
        place = (1000 * point.seconds, max(point.error, 1e-6 * point.voxel))
        axes.plot(*place, "C0o", fillstyle="full" if point.accepted else "none")
        axes.annotate(f"{point.voxel:.3g}", place, (4, 4), textcoords="offset points")
    axes.set(xlabel="time (ms)", ylabel="RMS error of the points")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
