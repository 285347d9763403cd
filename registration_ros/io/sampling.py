"""An even sample of a cloud's valid points, read straight from its bytes. The other points are never touched."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from registration_ros.jit import kernel

# PointField's datatypes, and one of our own for a uint64 that is declared as two uint32.
INT32, UINT32, FLOAT32, FLOAT64, INT64, UINT64, SPLIT_UINT64 = 5, 6, 7, 8, 9, 10, 100

# What `sample` found the point times to be. Those from RELATIVE and ABSOLUTE on count through UNITS.
UNTIMED, CONSTANT, IMPLAUSIBLE, RELATIVE, ABSOLUTE = 0, 1, 2, 3, 7
UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")

_STRATA = 256
_STRATUM_ORDER = np.array([int(f"{k:08b}"[::-1], 2) for k in range(_STRATA)])  # each half as far apart as the last


@intrinsic
def _word(_: Any, data: Any, at: Any, swap: Any, kind: Any) -> Any:
    """The number of type `kind` at any byte of `data`. numba has no unaligned load of its own."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, args[0]).data
        bits = ir.IntType(signature.return_type.bitwidth)
        word = builder.load(builder.bitcast(builder.gep(start, [args[1]]), bits.as_pointer()), align=1)
        word = builder.select(args[2], builder.bswap(word), word)
        return builder.bitcast(word, context.get_value_type(signature.return_type))

    return kind.dtype(data, types.int64, types.boolean, kind), emit


@intrinsic
def _prefetch(_: Any, data: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, int32 = context.make_array(signature.args[0])(context, builder, args[0]).data, ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [start.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [builder.gep(start, [args[1]]), int32(0), int32(2), int32(1)])

    return types.void(data, types.int64), emit


@kernel
def _time_convention(low: float, high: float, kind: int, stamp: float) -> tuple[int, float, float]:
    """The convention that puts a sweep of believable length nearest to the header, with its origin and unit."""
    if low == high:
        return CONSTANT, 0.0, 0.0
    real, wide = kind == FLOAT32 or kind == FLOAT64, kind >= FLOAT64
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
def sample(
    data: np.ndarray, layout: np.ndarray, start: int, count: int, width: int, padding: int, stamp_ns: int, limit: int
) -> tuple[np.ndarray, int]:
    """Up to `limit` rows of x, y, z and seconds after the stamp, and the time convention. The caller checks bounds.

    `layout` is the offset and datatype of x, y, z and time, then the point step and whether bytes are swapped.
    `padding` follows each row. The cloud is cut into equal runs, and each round takes one point from every run, in
    golden-ratio steps from a start drawn for that run alone. So every prefix is even, and no ring count can alias.
    """
    at_x, at_y, at_z, at_time, time_kind = layout[0], layout[2], layout[4], layout[6], layout[7]
    wide_x, wide_y, wide_z = layout[1] == FLOAT64, layout[3] == FLOAT64, layout[5] == FLOAT64
    step, swap = layout[8], layout[9] != 0
    usual = not (wide_x or wide_y or wide_z or swap)
    at_last = max(at_x, at_y, at_z, at_time) + 3
    run = max((count + _STRATA - 1) // _STRATA, 1)
    stride = int(run * 0.6180339887 + 0.5)
    while math.gcd(stride, run) != 1:
        stride += 1

    limit = max(min(limit, count), 0)
    points, times = np.empty((limit, 4), np.float32), np.empty(limit)
    place, address = np.empty(_STRATA, np.int64), np.empty(_STRATA, np.int64)
    state = np.uint64(stamp_ns)
    for k in range(_STRATA):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        place[k] = np.int64(((state >> np.uint64(32)) * np.uint64(run)) >> np.uint64(32))

    found, wanted = np.uint64(0), np.uint64(limit)
    for _ in range(run):
        if found == wanted:
            break
        # A round's loads are all asked for first, so that their cache misses overlap.
        asked = np.uint64(0)
        for k in range(_STRATA):
            index = _STRATUM_ORDER[k] * run + place[k]
            place[k] += stride - (run if place[k] + stride >= run else 0)
            if index < count:
                at = start + index * step + (index // width * padding if padding else 0)
                _prefetch(data, at + at_x)
                _prefetch(data, at + at_last)
                address[asked] = at
                asked += np.uint64(1)
        for k in range(np.int64(asked)):
            at = address[k]
            if usual:
                x = _word(data, at + at_x, False, np.float32)
                y = _word(data, at + at_y, False, np.float32)
                z = _word(data, at + at_z, False, np.float32)
            else:
                x = np.float32(_number(data, at + at_x, layout[1], swap))
                y = np.float32(_number(data, at + at_y, layout[3], swap))
                z = np.float32(_number(data, at + at_z, layout[5], swap))
            points[found, 0], points[found, 1], points[found, 2], points[found, 3] = x, y, z, 0.0
            if time_kind:
                times[found] = _number(data, at + at_time, time_kind, swap)
            size = abs(x) + abs(y) + abs(z)
            found += np.uint64((size > 0) & (size < np.inf))  # no branch: misses come at random
            if found == wanted:
                break

    kept, convention = np.int64(found), UNTIMED
    if time_kind and kept:
        low, high, finite = times[0], times[0], True
        for k in range(kept):
            low, high = times[k] if times[k] < low else low, times[k] if times[k] > high else high
            finite &= abs(times[k]) < np.inf
        convention, origin, unit = _time_convention(low if finite else -np.inf, high, time_kind, stamp_ns * 1e-9)
        if convention >= RELATIVE:
            for k in range(kept):
                points[k, 3] = (times[k] - origin) * unit
    return points[:kept], convention


@kernel
def _number(data: np.ndarray, at: int, kind: int, swap: bool) -> float:
    if kind == UINT32:
        return float(_word(data, at, swap, np.uint32))
    if kind == FLOAT32:
        return np.float64(_word(data, at, swap, np.float32))
    if kind == FLOAT64:
        return _word(data, at, swap, np.float64)
    if kind == INT32:
        return float(_word(data, at, swap, np.int32))
    if kind == SPLIT_UINT64:
        return _word(data, at, swap, np.uint32) + _word(data, at + 4, swap, np.uint32) * 2.0**32
    return float(_word(data, at, swap, np.int64))
