"""The last trusted pose, kept across restarts and tied to the map that it is in."""

from __future__ import annotations

import json
import logging
import os
from pathlib import Path

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.se3 import from_xyz_rpy, to_xyz_rpy
from registration_ros.io.atomic import write_text
from registration_ros.io.reading import SMALL_FILE, reading

FORMAT = 1
_NAMES = ("x", "y", "z", "roll", "pitch", "yaw")


def save_pose(path: str | Path, T_map_base: np.ndarray, map_identity: str) -> None:
    if not np.isfinite(T_map_base).all():
        raise InputError(f"a pose that is not finite cannot be saved; {path} is left as it was")
    content = {"format": FORMAT, "map": map_identity, "pose": dict(zip(_NAMES, to_xyz_rpy(T_map_base), strict=True))}
    write_text(os.path.expanduser(path), json.dumps(content, indent=2) + "\n")


def load_pose(path: str | Path, map_identity: str) -> np.ndarray | None:
    """None if no pose has been saved in this map."""
    if not os.path.exists(os.path.expanduser(path)):
        return None
    with reading(path, SMALL_FILE) as file:
        try:
            content = json.loads(file.read_bytes())
            if float(content["format"]) != FORMAT:
                raise ValueError(f"its format is {content['format']!r}, and this version reads {FORMAT}")
            pose, saved_in = [float(content["pose"][name]) for name in _NAMES], content["map"]
            if not np.isfinite(pose).all():
                raise ValueError("its numbers are not finite")
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"the saved pose in {path} cannot be used: {cause}; mend or delete the file") from None
    if saved_in != map_identity:
        logging.getLogger("registration_ros").info("the pose in %s was saved in another map, and is not used", path)
        return None
    return from_xyz_rpy(pose)
