"""Users' files that decide a result: those that options name, and those that a plugin opens."""

import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

from cipbench.interfaces.options import Options
from cipbench.store.audit import listening
from cipbench.store.origins import origin
from cipbench.support.files import content, digest, write_json

Files = Mapping[Path, str]
"""Checksums, by absolute path."""
SYSTEM = ("/proc/", "/sys/", "/dev/")


def files_in(path: Path) -> list[Path]:
    """A folder's files in order, through links and without hidden ones; or the one file."""
    if not path.is_dir():
        return [path]
    files, entered = [], set()
    for folder, folders, names in os.walk(path, followlinks=True):
        if Path(folder).resolve() in entered:
            folders.clear()
            continue
        entered.add(Path(folder).resolve())
        folders[:] = sorted(name for name in folders if not _hidden(name))
        files += [Path(folder, name) for name in sorted(names) if not _hidden(name)]
    return [file for file in files if file.is_file()]


def existing(text: str) -> Path | None:
    """The file or folder that a text names. A folder that holds the working folder, such as `.`,
    is a place to work in and no input."""
    with suppress(OSError, ValueError, RuntimeError):
        path = Path(text).expanduser().resolve()
        if path.is_file() or (path.is_dir() and not Path.cwd().is_relative_to(path)):
            return path
    return None


class Keyed:
    """Options as store keys hold them, with the content of each file in place of its path."""

    def __init__(self, options: Options, values: Mapping[str, Any] | None = None) -> None:
        self.values = dict(options.model_dump(mode="json") if values is None else values)
        self.files: dict[Path, str] = {}
        self.paths: dict[str, Any] = {}
        """The options that name files, with every path in one spelling."""
        for key, field in type(options).model_fields.items():
            if key in self.values and _takes_text(field.annotation):
                spelled, keyed = self._replaced(self.values[key])
                if keyed != self.values[key]:
                    self.paths[key], self.values[key] = spelled, keyed

    def _replaced(self, value: Any) -> tuple[Any, Any]:
        if isinstance(value, dict):
            both = self._replaced(list(value.values()))
            return dict(zip(value, both[0], strict=True)), dict(zip(value, both[1], strict=True))
        if isinstance(value, list):
            pairs = [self._replaced(item) for item in value]
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if not (isinstance(value, str) and (path := existing(value))):
            return value, value
        held = {file: content(file) for file in files_in(path)}
        self.files |= held
        # A bare word may name a file by chance, and then the word is what matters.
        kind = path.suffix.lower() or path.name
        return os.path.relpath(path), digest(
            kind, [(str(f.relative_to(path)), held[f]) for f in held]
        )


def unchanged(reads: Mapping[str, str]) -> bool:
    return all(content(Path(name)) == held for name, held in reads.items())


@contextmanager
def reading(
    known: Files, store: Path | None = None, journal: Path | None = None
) -> Iterator[dict[str, str]]:
    """Yields the checksums, by path, of the files that users' code reads or runs meanwhile and
    that no key covers: those that are not `known`, or are no longer as known.

    The `journal` keeps them for work that is interrupted and resumed.
    """
    reads: dict[str, str] = json.loads(journal.read_bytes()) if journal and journal.exists() else {}
    started, written = time.time_ns(), set()

    def is_input(action: str, path: Path) -> bool:
        if path in known:
            return content(path) != known[path]
        if str(path).startswith(SYSTEM) or origin(path) != "user" or not path.is_file():
            return False
        if store and path.is_relative_to(store):
            return False
        # What has appeared meanwhile is a product, such as the output of an outside solver.
        return path.stat().st_ctime_ns <= started and (action == "run" or _asked_by_user(known))

    def hear(action: str, name: str) -> None:
        if action == "read" and (name.endswith(".py") or "__pycache__" in name):
            return
        path = Path(name).absolute()
        if action == "write":
            written.add(path)
        elif name not in reads and path not in written and is_input(action, path):
            reads[name] = content(path)
            if journal:
                write_json(journal, reads)

    with listening(hear):
        yield reads
    for name in [name for name in reads if Path(name).absolute() in written]:
        del reads[name]


def _asked_by_user(known: Files) -> bool:
    """Whether users' code is behind this call, and neither cipbench nor a library's import."""
    frame: Any = sys._getframe()
    while frame.f_code.co_name != "_hear":
        frame = frame.f_back
    while frame := frame.f_back:
        file = frame.f_code.co_filename
        if origin(file) == "cipbench" or file.startswith("<frozen importlib"):
            return False
        if origin(file) == "user" or Path(file) in known:
            return True
    return False


def _takes_text(annotation: Any) -> bool:
    """Not so for numbers and choices, whatever files there may be of those names."""
    if get_args(annotation):
        return any(map(_takes_text, get_args(annotation)))
    plain = annotation in (int, float, bool, type(None))
    return isinstance(annotation, type) and not plain


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"
