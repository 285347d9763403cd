"""How often `register` refuses a right pose or accepts a wrong one: python -m benchmarks.hard_pairs [FOLDER].

Each pair, generated or from the folder (see `benchmarks.pairs`), is spoiled in several ways. Some leave a right pose
to find, and some leave none.
"""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import shapes
from benchmarks.pairs import folder_pairs
from benchmarks.tables import Cell, Table
from registration_ros import register
from registration_ros.geometry import se3
from registration_ros.registration.metrics import point_error

Clouds = tuple[np.ndarray, np.ndarray]  # the source, already in the target's frame, and the target
_RIGHT = 0.1  # RMS error of a right pose, in RMS radii of the whole source: about 2 % of its diameter
_MOST_POINTS = 30_000


class Case(NamedTuple):
    kind: str
    source: np.ndarray
    target: np.ndarray
    T_target_source: np.ndarray | None  # None if no pose is right
    tolerance: float

    def is_right(self, T: np.ndarray) -> bool:
        return self.T_target_source is not None and point_error(self.source, T, self.T_target_source) < self.tolerance


def _radius(points: np.ndarray) -> float:
    return float(np.sqrt(points.var(axis=0).sum()))


def _cut(random: np.random.Generator, source: np.ndarray, target: np.ndarray, shared: float) -> Clouds:
    """Opposite ends, with this share of all the points between the two cuts. If negative, that is a gap."""
    both = np.vstack([source, target])
    direction = np.cov(both.T) @ random.normal(size=3)
    low, high = np.quantile(both @ direction, [0.5 - shared / 2, 0.5 + shared / 2])
    return source[source @ direction > low], target[target @ direction < high]


def low_overlap(random: np.random.Generator, source: np.ndarray, target: np.ndarray) -> Clouds:
    return _cut(random, source, target, random.uniform(0.15, 0.45))


def noisy(random: np.random.Generator, source: np.ndarray, target: np.ndarray) -> Clouds:
    deviation = random.uniform(0.01, 0.04) * _radius(source)
    return source + random.normal(0, deviation, source.shape), target + random.normal(0, deviation, target.shape)


def cluttered(random: np.random.Generator, source: np.ndarray, target: np.ndarray) -> Clouds:
    """Each cloud gains balls that the other lacks, and strays throughout its box."""
    radius, clouds = _radius(source), []
    for points in (source, target):
        added = [random.uniform(points.min(axis=0), points.max(axis=0), (int(random.uniform(0, 0.1) * len(points)), 3))]
        for centre in random.choice(points, random.integers(2, 8)):
            ball = random.normal(size=(len(points) // 30, 3))
            added.append(centre + random.uniform(0.05, 0.2) * radius * ball / np.linalg.norm(ball, axis=1)[:, None])
        clouds.append(np.vstack([points, *added]))
    return clouds[0], clouds[1]


def cropped(random: np.random.Generator, source: np.ndarray, target: np.ndarray) -> Clouds:
    distances = np.linalg.norm(source - random.choice(target), axis=1)
    return source[distances < np.quantile(distances, random.uniform(0.15, 0.5))], target


def apart(random: np.random.Generator, source: np.ndarray, target: np.ndarray) -> Clouds:
    return _cut(random, source, target, -0.05)


def mirrored(random: np.random.Generator, source: np.ndarray, target: np.ndarray) -> Clouds:
    return -source, target


def rescaled(random: np.random.Generator, source: np.ndarray, target: np.ndarray) -> Clouds:
    return source * random.uniform(1.2, 1.5), target


Spoiler = Callable[[np.random.Generator, np.ndarray, np.ndarray], Clouds]
SOLVABLE: tuple[Spoiler, ...] = (low_overlap, noisy, cluttered, cropped)
UNSOLVABLE: tuple[Spoiler, ...] = (apart, mirrored, rescaled)


def cases(given: Sequence[shapes.Pair], rounds: int, seed: int = 0) -> Iterator[Case]:
    """In each round, every spoiler on each given pair and on new generated ones."""
    for number in range(rounds):
        random = np.random.default_rng([seed, number])
        generated = [make(random) for make in (shapes.object_pair, shapes.terrain_pair, shapes.room_pair)]
        for source, target, T in (*generated, *given):
            whole = [random.permutation(points)[:_MOST_POINTS] for points in (se3.transform(T, source), target)]
            for spoil in (*SOLVABLE, *UNSOLVABLE):
                source, target, T = shapes.scrambled((*spoil(random, *whole), np.eye(4)), random)
                kind, tolerance = spoil.__name__.replace("_", " "), _RIGHT * _radius(whole[0])
                yield Case(kind, source, target, None if spoil in UNSOLVABLE[1:] else T, tolerance)


def table(some: Iterable[Case]) -> Table:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case in some:
        result = register(case.source, case.target)
        outcome = ("right, " if case.is_right(result.transform) else "wrong, ") + (
            "accepted" if result.accepted else "refused"
        )
        counts[case.kind][outcome] += 1
    counts["all"] = sum(counts.values(), Counter())
    columns = ("right, accepted", "right, refused", "wrong, refused", "wrong, accepted")
    rows: list[dict[str, Cell]] = [{"pairs": kind, **{name: counts[kind][name] for name in columns}} for kind in counts]
    return Table("hard_pairs", "The pose that `auto` returns, and its verdict.", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    given = [pair for _, pair in folder_pairs(args.folder.resolve())] if args.folder else []
    print(table(cases(given, args.rounds, args.seed)).markdown())


if __name__ == "__main__":
    main()
