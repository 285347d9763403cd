"""Maps and kernels, made ready away from the executor's thread."""

from __future__ import annotations

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.decode import warm_up_decoder
from registration_ros.io.maps import load_map
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.warm_up import warm_up


class LoadedMap(NamedTuple):
    path: str
    prior: PriorMap | None  # None: the localizer keeps a local map


def check_map_path(path: str) -> None:
    """What can be told at once. The rest shows when the file is read."""
    if not os.path.isfile(os.path.expanduser(path)):
        raise InputError(f"there is no map file {path!r}; set map_path to a point cloud file or a Nav2 map YAML")


class MapLoader:
    """Only the map that was asked for last is handed over."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1)
        self._loading: Future[LoadedMap] | None = None

    @property
    def busy(self) -> bool:
        return self._loading is not None

    def start(self, settings: Settings) -> None:
        self.cancel()
        self._loading = self._worker.submit(_load, settings)

    def finished(self) -> LoadedMap | None:
        """Raises the InputError of a map that could not be read."""
        if self._loading is None or not self._loading.done():
            return None
        loading, self._loading = self._loading, None
        return loading.result()

    def cancel(self) -> None:
        if self._loading:
            self._loading.cancel()
        self._loading = None


def _load(settings: Settings) -> LoadedMap:
    prior = load_map(os.path.expanduser(settings.map_path), settings) if settings.map_path else None
    warm_up_decoder()
    warm_up()
    return LoadedMap(settings.map_path, prior)
