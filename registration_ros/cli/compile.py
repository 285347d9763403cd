"""The `compile` command."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable


def compile_command(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    return _run


def _run(args: argparse.Namespace) -> int:
    from registration_ros.cache import cache_dir
    from registration_ros.io.atomic import prepare_folder
    from registration_ros.io.decode import warm_up_decoder
    from registration_ros.io.lzf import warm_up_lzf
    from registration_ros.localization.warm_up import warm_up as warm_up_localizer
    from registration_ros.mapping.warm_up import warm_up_mapping
    from registration_ros.registration.warm_up import warm_up as warm_up_library

    folder, began = cache_dir() / "kernels", time.perf_counter()
    prepare_folder(folder)
    for warm_up in (warm_up_decoder, warm_up_lzf, warm_up_localizer, warm_up_library, warm_up_mapping):
        warm_up()
    print(f"the kernels are ready in {folder} ({time.perf_counter() - began:.0f} s)")
    return 0
