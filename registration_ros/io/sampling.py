"""An even sample of a cloud's valid points, read straight from its bytes. The other points are never touched."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir

from registration_ros.jit import cgutils, extending, kernel, types

# PointField's datatypes, and one of our own for a uint64 that is declared as two uint32.
INT32, UINT32, FLOAT32, FLOAT64, INT64, UINT64, SPLIT_UINT64 = 5, 6, 7, 8, 9, 10, 100

# What `sample` found the point times to be. Those from RELATIVE and ABSOLUTE on count through UNITS.
UNTIMED, CONSTANT, IMPLAUSIBLE, RELATIVE, ABSOLUTE = 0, 1, 2, 3, 7
UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")

_intrinsic: Any = extending.intrinsic  # its annotations count the typing context as an argument
_STRATA = 256
_STRATUM_ORDER = np.array([int(f"{k:08b}"[::-1], 2) for k in range(_STRATA)])  # each half as far apart as the last


@_intrinsic
def _word(_: Any, address: Any, swap: Any, kind: Any) -> Any:
    """The number of type `kind` at any address. numba has no unaligned load of its own."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.load(builder.inttoptr(args[0], ir.IntType(signature.return_type.bitwidth).as_pointer()), align=1)
        word = builder.select(args[1], builder.bswap(word), word)
        return builder.bitcast(word, context.get_value_type(signature.return_type))

    return kind.dtype(types.int64, types.boolean, kind), emit


@_intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], pointer), int32(0), int32(2), int32(1)])

    return types.void(types.int64), emit


@kernel
def _time_convention(low: float, high: float, kind: int, stamp: float) -> tuple[int, float, float]:
    """The convention that puts a sweep of believable length nearest to the header, with its origin and unit."""
    if low == high:
        return CONSTANT, 0.0, 0.0
    real, wide = FLOAT32 <= kind <= FLOAT64, kind >= FLOAT64
    best, nearest = (IMPLAUSIBLE, 0.0, 0.0), 0.5
    for k in range(4):
        unit = 0.001**k
        sweep = (high - low) * unit
        # Milli- and microseconds are rare, so they must look just like a sweep. A float that spans 0 to 1 is a share.
        if k == 0:
            believable = real and sweep < 0.6
        elif k == 3:
            believable = sweep < 1.1 and (sweep > 1e-3 or not real)
        else:
            believable = 0.02 < sweep < 0.25
        for absolute in range(2 if wide else 1):
            origin = absolute * stamp / unit
            gap = max(low - origin, origin - high, 0.0) * unit
            if believable and gap < nearest:
                best, nearest = ((ABSOLUTE if absolute else RELATIVE) + k, origin, unit), gap
        if nearest < 0.01:
            break
    return best


@kernel
def _number(at: int, kind: int, swap: bool) -> float:
    if kind == UINT32:
        return float(_word(at, swap, np.uint32))
    if kind == FLOAT32:
        return np.float64(_word(at, swap, np.float32))
    if kind == FLOAT64:
        return _word(at, swap, np.float64)
    if kind == INT32:
        return float(_word(at, swap, np.int32))
    if kind == SPLIT_UINT64:
        return _word(at, swap, np.uint32) + _word(at + 4, swap, np.uint32) * 2.0**32
    return float(_word(at, swap, np.int64))


@kernel
def sample(
    data: np.ndarray, layout: np.ndarray, start: int, count: int, width: int, padding: int, stamp_ns: int, limit: int
) -> tuple[np.ndarray, int]:
    """Up to `limit` rows of x, y, z and seconds after the stamp, and the time convention. The caller checks bounds.

    `layout` is the offset and datatype of x, y, z and time, then the point step and whether bytes are swapped.
    `padding` follows each row. The cloud is cut into equal runs, and each round takes one point from every run, in
    golden-ratio steps from a start drawn for that run alone. So every prefix is even, and no ring count can alias.
    """
    at_x, at_y, at_z, at_time, time_kind = layout[0], layout[2], layout[4], layout[6], layout[7]
    kind_x, kind_y, kind_z, step, swap = layout[1], layout[3], layout[5], layout[8], layout[9] != 0
    usual = max(kind_x, kind_y, kind_z) == FLOAT32 and not swap
    at_last = max(at_x, at_y, at_z, at_time) + 3
    run = max((count + _STRATA - 1) // _STRATA, 1)
    stride = int(run * 0.6180339887 + 0.5)
    while math.gcd(stride, run) != 1:
        stride += 1

    limit = max(min(limit, count), 0)
    points, times = np.empty((limit, 4), np.float32), np.empty(limit)
    if not limit:
        return points, UNTIMED
    first = start + np.int64(data.ctypes.data)
    place, address = np.empty(_STRATA, np.int64), np.zeros(_STRATA, np.int64)
    state = np.uint64(count)  # drawn from the points themselves, so that a repeated cloud gives the same sample
    for k in range(0, count, run * 4 + 1):
        at = first + k * step + k // width * padding
        state = (
            state * np.uint64(31)
            + _word(at + at_x, False, np.uint32)
            + _word(at + at_z + 4 * (kind_z == FLOAT64), False, np.uint32)
        )
    for k in range(_STRATA):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        place[k] = np.int64(((state >> np.uint64(32)) * np.uint64(run)) >> np.uint64(32))

    found, wanted = np.uint64(0), np.uint64(limit)
    low, high = np.inf, -np.inf
    for turn in range((run + 1) * _STRATA):
        # Each point is asked for a round before it is read, so that the cache misses overlap.
        k = turn & (_STRATA - 1)
        at, index = address[k], _STRATUM_ORDER[k] * run + place[k]
        place[k] += stride - (run if place[k] + stride >= run else 0)
        address[k] = 0
        if index < count:
            ahead = first + index * step
            if padding:
                ahead += index // width * padding
            _prefetch(ahead + at_x)
            _prefetch(ahead + at_last)
            address[k] = ahead
        if not at:
            continue
        if usual:
            x = _word(at + at_x, False, np.float32)
            y = _word(at + at_y, False, np.float32)
            z = _word(at + at_z, False, np.float32)
        else:
            x = np.float32(_number(at + at_x, kind_x, swap))
            y = np.float32(_number(at + at_y, kind_y, swap))
            z = np.float32(_number(at + at_z, kind_z, swap))
        points[found, 0], points[found, 1], points[found, 2], points[found, 3] = x, y, z, 0.0
        size = abs(x) + abs(y) + abs(z)
        valid = (size > 0) & (size < np.inf)
        if time_kind:
            time = _number(at + at_time, time_kind, swap)
            times[found] = time
            if (not low <= time <= high) & valid:  # rarely; a NaN leaves no believable sweep
                low, high = min(low, time) if time == time else -np.inf, max(high, time)
        found += np.uint64(valid)  # no branch: misses come at random
        if found == wanted:
            break

    kept, convention = np.int64(found), UNTIMED
    if time_kind and kept:
        convention, origin, unit = _time_convention(low, high, time_kind, stamp_ns * 1e-9)
        if convention >= RELATIVE:
            for k in range(kept):
                points[k, 3] = (times[k] - origin) * unit
    return points[:kept], convention
