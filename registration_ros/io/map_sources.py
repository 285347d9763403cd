"""Which files a map's path stands for: a cloud, a Nav2 grid, a folder of tiles, or the folder that `map` wrote."""

from __future__ import annotations

import contextlib
from pathlib import Path

from registration_ros.errors import InputError
from registration_ros.io.occupancy import is_grid, read_grid_file


def map_inputs(path: str | Path | None) -> list[Path]:
    """All that a command which reads this map must leave alone."""
    if not path:
        return []
    found = [given := Path(path).expanduser()]
    for grid in [given] if is_grid(given) else [given / "map.yaml", given.parent / f"{given.stem}.yaml"]:
        with contextlib.suppress(InputError):
            found += [grid, Path(read_grid_file(grid).image)]
    return found
