"""The edges between submaps, and the ways along them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from registration_ros.mapping.solver import WORLD, Edge


class Network:
    """Of `count` submaps. In what it returns, the entry after theirs is WORLD's."""

    def __init__(self, edges: Iterable[Edge] = ()) -> None:
        self.edges: list[Edge] = []
        self._rows: dict[tuple[int, int], int] = {}  # of each pair of nodes
        self._table = np.zeros((0, 5))  # the pair, and the metres, radians and firmness of its best edge
        self.extend(edges)

    def __copy__(self) -> Network:
        twin = Network()
        twin.edges, twin._rows, twin._table = self.edges.copy(), self._rows.copy(), self._table.copy()
        return twin

    def extend(self, edges: Iterable[Edge]) -> None:
        for edge in edges:
            self.edges.append(edge)
            old, new = sorted(edge[:2])
            row = self._rows.setdefault((old, new), len(self._table))
            if row == len(self._table):
                self._table = np.vstack([self._table, (old, new, np.inf, 0, 0)])
            if edge.metres < self._table[row, 2]:
                self._table[row, 2:4] = edge.metres + 1e-9, edge.radians
            self._table[row, 4] += edge.firm

    def drifts_from(self, node: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """To every node by the way with the least drift, and the next node on each one's way back."""
        from scipy.sparse.csgraph import dijkstra

        drifts, ways = dijkstra(self._matrix(self._table, count), False, node, True)
        return drifts, ways

    def turn_along(self, ways: np.ndarray, node: int) -> float:
        """How far the heading may have drifted on a node's way back."""
        radians, world = 0.0, len(ways) - 1
        while ways[node] >= 0:
            old, new = sorted(WORLD if k == world else int(k) for k in (node, ways[node]))
            radians, node = radians + self._table[self._rows[old, new], 3], ways[node]
        return radians

    def labels(self, count: int, guessed: bool = False) -> np.ndarray:
        """Nodes that firm edges join, or any if `guessed`, share one."""
        from scipy.sparse.csgraph import connected_components

        table = self._table if guessed else self._table[self._table[:, 4] > 0]
        return np.asarray(connected_components(self._matrix(table, count), False)[1])

    @staticmethod
    def _matrix(table: np.ndarray, count: int) -> Any:
        from scipy.sparse import csr_matrix

        return csr_matrix((table[:, 2], table[:, :2].T.astype(np.int32) % (count + 1)), (count + 1, count + 1))
