"""What a command writes. It replaces only its own earlier results, and never an input; all else needs --overwrite."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from registration_ros.errors import InputError
from registration_ros.io.atomic import prepare_folder, write_text
from registration_ros.io.reading import digest

RECORD = ".registration-ros.json"  # in each folder: the command that wrote a file, and the hash of what it wrote


class _Claim(NamedTuple):
    folder: Path
    draft: Path
    patterns: tuple[str, ...]  # of the files that are replaced as one set

    def targets(self) -> list[Path]:
        """Those that exist."""
        named = (self.folder / file.name for file in self.draft.glob("*"))
        matched = (file for pattern in self.patterns for file in self.folder.glob(pattern))
        literal = (self.folder / pattern for pattern in self.patterns)  # glob passes over a broken link
        return sorted(filter(os.path.lexists, {*named, *matched, *literal}))


class Outputs:
    """Hands out hidden drafts. They take their places together once the block ends without an exception.

    An input may be a folder, which stands for the files in it. With `repeatable` off, as for a map, even the command's
    own earlier results need `overwrite`.
    """

    def __init__(
        self, command: str, inputs: Iterable[str | Path | None], overwrite: bool = False, repeatable: bool = True
    ) -> None:
        self._command, self._overwrite, self._repeatable = command, overwrite, repeatable
        self._inputs = [Path(path).expanduser() for path in inputs if path]
        self._claims: list[_Claim] = []
        self._files: set[Path] = set()

    def folder(self, path: str | Path, patterns: Iterable[str]) -> Path:
        """A folder to write the files that `patterns` name into. Old ones that are not written again are removed."""
        return self._claim(Path(path).expanduser(), tuple(patterns), [])

    def file(self, path: str | Path) -> Path:
        """Where to write this file. If nothing is written there, an old one stays."""
        target = Path(path).expanduser()
        real = Path(os.path.realpath(target.parent), target.name)
        if real in self._files:
            raise InputError(f"{path} is named for two results; choose another name for one")
        self._files.add(real)
        return self._claim(target.parent, (), [target] if os.path.lexists(target) else []) / target.name

    def set_aside(self, name: str) -> Path:
        """For poor results: if they would replace anything, they go to a new subfolder. Returns where they will be."""
        (claim,) = self._claims
        if claim.targets():
            self._claims = [claim := claim._replace(folder=_new_folder(claim.folder / name))]
        return claim.folder

    def __enter__(self) -> Outputs:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._publish([claim for claim in self._claims if any(claim.draft.iterdir())])
        except OSError as error:
            raise InputError(f"cannot write {error.filename}: {error.strerror}; choose another place") from None
        finally:
            for claim in self._claims:
                shutil.rmtree(claim.draft, ignore_errors=True)

    def _claim(self, folder: Path, patterns: tuple[str, ...], more: list[Path]) -> Path:
        claim = _Claim(prepare_folder(folder), folder / f".{self._command}.{os.urandom(4).hex()}.part", patterns)
        self._check([*claim.targets(), *more])
        self._claims.append(claim)
        return prepare_folder(claim.draft)

    def _check(self, targets: list[Path]) -> None:
        for target in targets:
            in_input = any(_same(target.parent, path) for path in self._inputs) and not self._is_own(target)
            if in_input or any(_same(target, path) for path in self._inputs):
                raise InputError(f"this would overwrite {target}, which is an input; write to another place")
            if not (target.is_file() or target.is_symlink()):
                raise InputError(f"cannot write {target}: it is not a plain file; move it, or write to another place")
        for target in targets:
            if not (self._overwrite or self._is_own(target)):
                why = f", and is not as `{self._command}` left it" if self._repeatable else ""
                raise InputError(f"{target} exists{why}; write to another place, or add --overwrite to replace it")

    def _is_own(self, target: Path) -> bool:
        entry = _record(target.parent).get(target.name)
        if entry and self._repeatable and target.is_file() and not target.is_symlink():
            with contextlib.suppress(OSError):
                return bool(entry == [self._command, digest(target)])
        return False

    def _publish(self, claims: list[_Claim]) -> None:
        try:
            self._check([target for claim in claims for target in claim.targets()])
        except InputError as error:  # something has appeared during a long run, whose work is not to be lost either
            rescue = _new_folder(claims[0].folder / f"{self._command}_results")
            _move([(file, rescue / file.name) for claim in claims for file in claim.draft.iterdir()], [])
            raise InputError(f"{error}. This run's results are in {rescue}") from None
        moves = [(file, claim.folder / file.name) for claim in claims for file in sorted(claim.draft.iterdir())]
        hashes = {target: digest(file) for file, target in moves if self._repeatable}
        stale = {target for claim in claims for target in claim.targets()} - {target for _, target in moves}
        _move(moves, stale)
        for target, content in hashes.items():
            with contextlib.suppress(OSError, InputError):  # without the record, the next run asks for --overwrite
                _enter(target, [self._command, content])


def _same(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and one.samefile(other)


def _new_folder(path: Path) -> Path:
    names = itertools.chain([path], (path.with_name(f"{path.name}_{number}") for number in itertools.count(2)))
    return prepare_folder(next(name for name in names if not os.path.lexists(name)))


def _move(moves: list[tuple[Path, Path]], stale: Iterable[Path]) -> None:
    def move() -> None:
        for file, target in moves:
            if file.exists():
                file.replace(target)  # a link is replaced itself, not what it points to
        for file in stale:
            file.unlink(missing_ok=True)

    try:
        move()
    except KeyboardInterrupt:  # renames need no space and next to no time, so the set is completed first
        move()
        raise


def _record(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _enter(target: Path, entry: list[str]) -> None:
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # not every file system has locks
            fcntl.flock(folder, fcntl.LOCK_EX)  # runs side by side may share the folder
        if not (target.parent / RECORD).is_symlink():
            write_text(target.parent / RECORD, json.dumps(_record(target.parent) | {target.name: entry}))
    finally:
        os.close(folder)
