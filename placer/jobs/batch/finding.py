"""Finding the workloads in a tree of folders."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from ...core.errors import InputError
from ...core.parallel import Workers
from ...formats.dumps import is_part
from .roles import Role, role_of, suffix_of
from .store import is_output

_CONFIG = "config.json"
MAX_FILES = 1_000_000


@dataclass(frozen=True)
class Input:
    """A trace, or the folder of one dump. `name` is its path within the batch's folder."""

    name: str
    path: Path
    files: tuple[Path, ...]
    config: Path | None  # The nearest config.json.
    error: str | None = None  # Why it cannot be solved, if that is plain already.


@dataclass
class Found:
    inputs: list[Input] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # The reason, by name.


@dataclass(frozen=True)
class _Folder:
    path: Path
    files: list[Path]
    config: Path | None


def find_inputs(folder: Path, output: Path, exclude: Sequence[str], workers: Workers) -> Found:
    """Everything in and below `folder`, by name. Hidden files and folders are not looked at."""
    if not folder.is_dir():
        raise InputError(f"{folder}: it is not a folder. Check the path, or for one trace use `placer solve`")
    search = _Search(folder.absolute(), output, exclude)
    folders = list(search.walk())
    files = [path for each in folders for path in each.files]
    roles = dict(zip(files, workers.map(role_of, files, "Finding"), strict=True))
    for each in folders:
        search.sort_out(each, {path: roles[path] for path in each.files})
    found = search.found
    return Found(sorted(found.inputs, key=lambda each: each.name), dict(sorted(found.skipped.items())))


class _Search:
    def __init__(self, root: Path, output: Path, exclude: Sequence[str]) -> None:
        self._root, self._output, self._exclude = root, os.path.realpath(output), exclude
        self.found = Found()

    def name(self, path: Path) -> str:
        """As text that can be printed and stored, whatever bytes the file system holds."""
        return os.fsencode(path.relative_to(self._root).as_posix()).decode(errors="backslashreplace")

    def walk(self) -> Iterator[_Folder]:
        waiting: list[tuple[Path, Path | None]] = [(self._root, None)]
        seen: dict[str, Path] = {}
        count = 0
        while waiting:
            path, config = waiting.pop()
            if (first := seen.setdefault(os.path.realpath(path), path)) != path:
                self.found.skipped[self.name(path)] = f"the same folder as {self.name(first)}"
                continue
            try:
                entries = [each for each in sorted(path.iterdir()) if self._is_wanted(each)]
                folders = {each for each in entries if each.is_dir()}
            except OSError as error:
                self._add(path, [], config, f"cannot read it: {error.strerror}. Check its permissions")
                continue
            if (count := count + len(entries)) > MAX_FILES:
                raise InputError(f"{self._root}: it holds more than {MAX_FILES:,} files. Name a folder within it")
            files = [each for each in entries if each not in folders]
            config = next((each for each in files if each.name == _CONFIG), config)
            yield _Folder(path, [each for each in files if each != config], config)
            for each in sorted(folders, reverse=True):
                if os.path.realpath(each) == self._output or is_output(each):
                    self.found.skipped[self.name(each)] = "a batch's output"
                else:  # Links come last, so that a folder keeps its own name.
                    waiting.insert(0 if each.is_symlink() else len(waiting), (each, config))

    def _is_wanted(self, path: Path) -> bool:
        if path.name.startswith("."):
            return False
        name = self.name(path)
        if any(fnmatchcase(text, pattern.rstrip("/")) for pattern in self._exclude for text in (name, path.name)):
            self.found.skipped[name] = "excluded"
            return False
        return True

    def sort_out(self, folder: _Folder, roles: dict[Path, Role]) -> None:
        """A dump's files make one input, and any other workload is an input of its own."""
        kinds = [role.kind for role in roles.values()]
        joined = {"part", "response"} if kinds.count("response") > 1 and "responses" not in kinds else {"part"}
        parts = [path for path, role in roles.items() if role.kind in joined]
        suffixes = set(map(suffix_of, parts))
        # A rank's file that was never finished would leave a hole in the dump's counts.
        damaged = [path for path, role in roles.items() if role.kind == "damaged" and suffix_of(path) in suffixes]
        if parts:
            error = roles[damaged[0]].reason if damaged else _intruder(folder.path, set(parts))
            self._add(folder.path, parts, folder.config, error)
        for path in roles.keys() - {*parts, *damaged}:
            if roles[path].kind == "other":
                self.found.skipped[self.name(path)] = roles[path].reason
            else:
                self._add(path, [path], folder.config, roles[path].reason or None)

    def _add(self, path: Path, files: Sequence[Path], config: Path | None, error: str | None) -> None:
        name = self.name(path)
        if name != path.relative_to(self._root).as_posix():
            error = "its name is not UTF-8. Rename it"
        self.found.inputs.append(Input(name, path, tuple(files), config, error))


def _intruder(folder: Path, parts: set[Path]) -> str | None:
    """A dump is read by its folder, so a file that is excluded, or a job of its own, would be mixed into it."""
    for path in sorted(folder.glob("[!.]*")):
        if path not in parts and path.name != _CONFIG and path.is_file() and is_part(path):
            return f"{path.name} would be read as a part of this dump. Keep each dump in a folder of its own"
    return None
