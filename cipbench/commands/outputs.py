"""The paths that commands write to."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from cipbench.formats.reading import file_and_name
from cipbench.store.inputs import existing, files_in
from cipbench.support.errors import InputError
from cipbench.support.files import sweep

if TYPE_CHECKING:
    from cipbench.runs.plan import Cell, Task


def require_writable(path: Path, *inputs: object) -> None:
    """Refuse a bad output path before the work, not after it, and clear away what a killed command
    left beside it. An input is a file, a folder of them, or an array that is mapped from a file."""
    if path.is_dir():
        raise InputError(f"The output {path} is a folder; name a file.")
    require_apart(path, inputs)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}: {folder} is not a writable folder.")
    sweep(path.parent)


def require_apart(output: Path, inputs: Iterable[object]) -> None:
    """By any spelling or link. `output` may be a folder that is to be replaced."""
    # `new/../runs.npz` does not exist until the folder `new` has been made for it.
    replaced = {_inode(file): file for file in files_in(output.resolve()) if file.exists()}
    for source in inputs if replaced else ():
        source = getattr(source, "filename", source)
        for file in files_in(file_and_name(source)[0]) if isinstance(source, str | Path) else ():
            if file.exists() and _inode(file) in replaced:
                raise InputError(f"The output {output} would overwrite the input {file}.")


def inputs_of(task: Task, cell: Cell | None = None) -> list[object]:
    """The files behind a problem, and behind a method on it."""
    # A problem may keep a path out of its records, and may take several as one option.
    values = (str(value) for _, value in task.problem.options if isinstance(value, str | Path))
    named = (existing(part) for value in values for part in (value, *value.split(os.pathsep)))
    return [*task.files, *(cell.files if cell else ()), *task.opened, *named]


def stored_in(store: str | Path) -> list[Path]:
    """A store's own folders, which leaves users free to put an output beside them."""
    return [
        Path(store, kind) for kind in ("data", "references", "fits", "draws", "scores", "records")
    ]


def _inode(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
