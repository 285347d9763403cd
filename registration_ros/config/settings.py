"""The localizer's settings. A length of 0 is derived from the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from registration_ros.config.schema import SettingsGroup, setting
from registration_ros.errors import InputError


def parse_box(text: str) -> tuple[str, tuple[float, ...]]:
    """The frame, and the least and greatest corner in it."""
    frame, *words = text.replace(",", " ").replace(";", " ").split() or [""]
    try:
        corners = tuple(map(float, words))
    except ValueError:
        corners = ()
    if len(corners) != 6 or not all(-math.inf < corners[k] < corners[k + 3] < math.inf for k in range(3)):
        raise InputError(f"exclusion box {text!r} must read 'frame xmin ymin zmin xmax ymax zmax', each min below max")
    return frame.lstrip("/"), corners


def _counted(name: str, meaning: str) -> dict[str, Any]:
    def check(numbers: tuple[float, ...]) -> None:
        if len(numbers) not in (0, len(meaning.split())):
            raise InputError(f"{name} has {len(numbers)} numbers; give {meaning}")

    return {"item": float, "check": check}


def _frame(name: str) -> None:
    if not name or name.startswith("/"):
        raise InputError(f"frame name {name!r} is not valid; give a name with no leading slash, such as base_link")


@dataclass(frozen=True)
class Settings(SettingsGroup):
    map_path: str = setting("", "Prior map: a point cloud file or a Nav2 map YAML. Empty: track against a local map.")
    initial_pose: tuple[float, ...] = setting(
        (),
        "x y z roll pitch yaw of the base in the map. A hint, checked before it is trusted.",
        **_counted("initial_pose", "x y z roll pitch yaw"),
        live=False,
    )
    global_frame_id: str = setting("map", "Frame of the map.", live=False, check=_frame)
    odom_frame_id: str = setting("odom", "Frame of the odometry.", live=False, check=_frame)
    base_frame_id: str = setting("base_link", "Frame of the vehicle, z up.", live=False, check=_frame)
    cloud_topics: tuple[str, ...] = setting(
        (), "PointCloud2 topics. Empty: `points` in the node, found by type in a bag.", item=str, live=False
    )
    scan_topics: tuple[str, ...] = setting(
        (), "LaserScan topics. Empty: none in the node, found by type in a bag without clouds.", item=str, live=False
    )
    odom_topic: str = setting(
        "", "Odometry topic, used where TF has none. Empty: `odom` in the node, found by type in a bag.", live=False
    )
    imu_topic: str = setting("", "Imu topic. Empty: `imu` in the node, found by type in a bag.", live=False)
    restamp: bool = setting(False, "Stamp scans with their time of arrival, for a sensor on its own clock.")
    planar: bool = setting(False, "Hold height, roll and pitch, for flat floors. Always on with 2D scans or maps.")
    min_range: float = setting(0.0, "Drop returns nearer than this, in metres. 0: derived.", (0.0, 100.0))
    max_range: float = setting(300.0, "Drop returns farther than this, in metres.", (0.1, 2000.0))
    voxel_size: float = setting(0.0, "Keep one scan point per voxel of this size, in metres. 0: derived.", (0.0, 10.0))
    map_resolution: float = setting(
        0.0, "Spacing of the map's surface patches, in metres. 0: derived.", (0.0, 10.0), live=False
    )
    max_points: int = setting(
        1500, "Most points fitted to a prior map; four times that to a local one.", (200, 100_000)
    )
    deskew: bool = setting(True, "Undo the motion during a sweep, where points carry times.")
    exclusion_boxes: tuple[str, ...] = setting(
        (),
        "Drop points in these boxes, each 'frame xmin ymin zmin xmax ymax zmax': mast, forks, load.",
        item=str,
        check=lambda boxes: [parse_box(box) for box in boxes],
    )
    statistical_outlier_sigmas: float = setting(
        0.0, "Drop points whose neighbours are this many deviations farther than usual. 0: off.", (0.0, 10.0)
    )
    radius_outlier_radius: float = setting(
        0.0, "Drop points with under two neighbours within this distance, in metres. 0: off.", (0.0, 10.0)
    )
    remove_ground: bool = setting(False, "Drop the floor from each scan.")
    max_deviation: float = setting(
        0.4, "A pose is trusted while its 95 % horizontal error bound is below this, in metres.", (0.01, 10.0)
    )
    search_region: tuple[float, ...] = setting(
        (),
        "xmin ymin xmax ymax: the vehicle is known to be in this part of the map.",
        **_counted("search_region", "xmin ymin xmax ymax"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_range >= self.max_range:
            raise InputError(f"min_range {self.min_range} leaves nothing; set it below max_range {self.max_range}")
        if self.search_region and not all(self.search_region[k] < self.search_region[k + 2] for k in (0, 1)):
            raise InputError("search_region is empty; give xmin ymin xmax ymax, each min below its max")
