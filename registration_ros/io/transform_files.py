"""A rigid transform as a file."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.reading import reading
from registration_ros.io.text_table import read_numbers
from registration_ros.registration.checks import checked_transform


def read_transform(path: str | Path) -> np.ndarray:
    """From three or four rows of four numbers, the same on one line, or the JSON that `register --json` prints."""
    with reading(path, 1 << 20) as file:
        try:
            content = json.loads(file.read_bytes())
        except (ValueError, RecursionError):
            content = None
    if isinstance(content, dict):
        return checked_transform(content.get("transform"), f'"transform" in {path}')
    rows = read_numbers(path) if content is None else content
    if isinstance(rows, np.ndarray):
        if rows.shape not in ((3, 4), (4, 4), (1, 12), (1, 16)):
            raise InputError(f"{path} has {rows.shape[0]} rows of {rows.shape[1]} numbers; give a 4 x 4 transform")
        rows = np.vstack([rows.reshape(-1, 4), [0, 0, 0, 1]])[:4]
    return checked_transform(rows, str(path))
