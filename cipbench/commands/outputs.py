"""The paths that commands write to."""

import os
from pathlib import Path

from cipbench.errors import InputError


def require_writable(path: Path, *inputs: object) -> None:
    """Refuse a bad output path before the work, not after it."""
    if path.is_dir():
        raise InputError(f"The output {path} is a folder; name a file.")
    for source in inputs:
        if isinstance(source, str | Path) and path.exists() and path.samefile(source):
            raise InputError(f"The output {path} would overwrite the input {source}.")
    existing = next(parent for parent in path.absolute().parents if parent.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Cannot write {path}: {existing} is not a writable folder.")
