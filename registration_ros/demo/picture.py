"""The demo's drive over its map, and its error."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from registration_ros.demo.drive import KIDNAP_SECONDS, Outcome
from registration_ros.geometry import se3
from registration_ros.io.atomic import atomic_write

_BLUE, _RED = "#1565c0", "#c62828"


def draw(outcome: Outcome, path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    plan, errors = figure.subplots(1, 2, gridspec_kw={"width_ratios": (1.2, 1)})
    drive, truth = outcome.drive, outcome.drive.truth()
    T_site_map = se3.invert(drive.site.T_map_site)  # square to the page

    walls = se3.transform(T_site_map, outcome.survey)
    plan.plot(*walls[(walls[:, 2] > 0.3) & (walls[:, 2] < 2.0), :2].T, ",", color="0.45")
    route = se3.transform(T_site_map, truth[:, 1:4])[:, :2]
    jump = int(np.argmax(np.linalg.norm(np.diff(route, axis=0), axis=1))) + 1
    plan.plot(*np.insert(route, jump, np.nan, axis=0).T, color="#ffcc80", linewidth=6, label="truth")
    poses = se3.transform(T_site_map, outcome.trajectory[:, 1:4])
    plan.plot(*poses[:, :2].T, ".", color=_BLUE, markersize=2.5, label="published pose")
    arrow = {"arrowstyle": "->", "color": _RED, "linestyle": "--", "connectionstyle": "arc3,rad=0.2"}
    plan.annotate("", route[jump], route[jump - 1], arrowprops=arrow)
    plan.plot([], [], "--", color=_RED, label="kidnapping")
    plan.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
    plan.legend(loc="upper center", bbox_to_anchor=(0.5, 0.03), ncol=3, frameon=False, markerscale=3)

    errors.plot(outcome.trajectory[:, 0] - truth[0, 0], 100 * outcome.score.errors, ".", color=_BLUE, markersize=3)
    errors.axvspan(KIDNAP_SECONDS, outcome.found_again or drive.seconds, color=_RED, alpha=0.25, label="not localized")
    errors.set(xlabel="seconds", ylabel="error against truth, cm", xlim=(0, drive.seconds), ylim=(0, None))
    errors.spines[["top", "right"]].set_visible(False)
    errors.legend(frameon=False)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=100)
