"""How kernels are compiled and cached. Only this file imports numba.

numba has no public way to survive a damaged cache or to turn reference counting off. Its private `_cache` and `_nrt`
are used for that, so requirements/node.txt bounds its version, and test/test_kernel_cache.py shows that both work.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from registration_ros.cache import cache_dir, drop_old_kernels, mark_used


@contextlib.contextmanager
def _hidden(module: str) -> Iterator[None]:
    loaded = sys.modules.get(module)
    sys.modules[module] = cast(Any, None)
    try:
        yield
    finally:
        del sys.modules[module]
        if loaded:
            sys.modules[module] = loaded


with _hidden("coverage"):  # numba fails to import beside the versions that Ubuntu 22.04 and 24.04 have
    import numba
    from numba import extending as extending  # these three are for intrinsics
    from numba import types as types
    from numba.core import cgutils as cgutils
    from numba.core.caching import FunctionCache
    from numba.core.dispatcher import Dispatcher

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorize. NaN and inf keep their meaning, which full fastmath would take.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
_njit, _config = cast(Any, numba.njit), cast(Any, numba.config)  # their stubs lack what is used here
_digests: dict[str, str] = {}

# For kernels. A callee is compiled anew for each literal integer that it is passed, unless that is made `whole`.
whole = cast(Callable[[Any], int], np.int64)
single = cast(Callable[[Any], float], np.float32)


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and cache the machine code. Indices are not checked."""
    compiled = _njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    if isinstance(compiled, Dispatcher):  # not so under NUMBA_DISABLE_JIT
        folder = cache_dir() / "kernels" / _digest(function)
        mark_used(folder)
        users_own, _config.CACHE_DIR = _config.CACHE_DIR, str(folder)
        try:
            with contextlib.suppress(RuntimeError):  # nowhere to write: compile in every run
                cast(Any, compiled)._cache = _DisposableCache(function, folder)
        finally:
            _config.CACHE_DIR = users_own
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """A kernel that only other kernels call. It compiles sooner, and is cached as part of its callers."""
    _digest(function)
    return cast(Function, _njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function))


def leaf(function: Function) -> Function:
    """An `inner` kernel that allocates nothing, so that it can be inlined with no reference counting."""
    _digest(function)
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(Function, _njit(**options, **_OPTIONS)(function))


def _digest(function: Callable[..., Any]) -> str:
    """Of the function's file and those of the kernels it imports, since numba misses edits to a callee."""
    module = function.__module__
    if module not in _digests:
        imported = {value.__module__ for value in function.__globals__.values() if isinstance(value, Dispatcher)}
        parts = [numba.__version__, *(_digests.get(name, "") for name in sorted(imported))]
        source = Path(function.__code__.co_filename).read_bytes() + Path(__file__).read_bytes()
        _digests[module] = hashlib.sha256(source + " ".join(parts).encode()).hexdigest()[:16]
    return _digests[module]


@functools.cache
def _announce() -> None:
    logging.getLogger("registration_ros").warning(
        "compiling kernels, once; `registration-ros compile` does this ahead of time"
    )


class _DisposableCache(FunctionCache):
    """A damaged entry or a full disk costs a compilation, not the run."""

    def __init__(self, function: Callable[..., Any], folder: Path) -> None:
        super().__init__(function)
        self.folder, self.source = folder, Path(function.__code__.co_filename)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            loaded = super().load_overload(sig, target_context)
        except Exception:  # unpickling damaged bytes can raise anything
            loaded = None
            with contextlib.suppress(OSError):
                self.flush()
        if loaded is None:
            _announce()
        return loaded

    def save_overload(self, sig: Any, data: Any) -> None:
        drop_old_kernels(self.folder, Path(self.cache_path).name, self.source.stem)
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)
