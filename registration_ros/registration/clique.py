"""The largest set of vertices that are all joined to each other."""

from __future__ import annotations

import numpy as np


def maximum_clique(joined: np.ndarray, budget: int = 2_000_000) -> np.ndarray:
    """Its vertices, for a symmetric boolean matrix. Exact, unless `budget` steps run out: then the largest found.

    Branch and bound with a colouring as the bound (Tomita and Seki, 2003). Sets are the bits of Python integers.
    """
    order = np.argsort(-joined.sum(axis=1), kind="stable")
    joined = joined[np.ix_(order, order)] & ~np.eye(len(order), dtype=bool)
    neighbours = [int.from_bytes(row.tobytes(), "little") for row in np.packbits(joined, axis=1, bitorder="little")]
    best = max((_greedy(joined, start) for start in range(min(len(order), 8))), key=len, default=[])
    everything = (1 << len(order)) - 1
    clique, candidates, branches = list[int](), [everything], [_colour(everything, neighbours, len(best))]
    while branches and budget > 0:
        if not branches[-1] or len(clique) + branches[-1][-1][1] <= len(best):
            del branches[-1], candidates[-1], clique[-1:]
            continue
        vertex = branches[-1].pop()[0]
        candidates[-1] ^= 1 << vertex
        left = candidates[-1] & neighbours[vertex]
        clique.append(vertex)
        if len(clique) > len(best):
            best = clique.copy()
        budget -= left.bit_count() + 1
        candidates.append(left)
        branches.append(_colour(left, neighbours, len(best) - len(clique)))
    return np.sort(order[best])


def _greedy(joined: np.ndarray, start: int) -> list[int]:
    """A good first clique: keep adding the candidate that is joined to most of the others."""
    clique, left = [start], np.flatnonzero(joined[start])
    degrees = joined[left].sum(axis=0)
    while len(left):
        clique.append(int(left[degrees[left].argmax()]))
        stays = joined[clique[-1], left]
        degrees -= joined[left[~stays]].sum(axis=0)
        left = left[stays]
    return clique


def _colour(vertices: int, neighbours: list[int], enough: int) -> list[tuple[int, int]]:
    """Vertices with their colours, rising, for colours above `enough`. A clique has one vertex of a colour at most."""
    coloured, colour = [], 0
    while vertices:
        colour, free = colour + 1, vertices
        while free:
            bit = free & -free
            vertex = bit.bit_length() - 1
            vertices ^= bit
            free ^= bit | (free & neighbours[vertex])
            if colour > enough:
                coloured.append((vertex, colour))
    return coloured
