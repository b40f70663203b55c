"""Files that are either whole or absent. Nothing here pickles or unpickles."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy

Arrays = dict[str, np.ndarray]
WEIGHTS = "weights.safetensors"
UNFINISHED = ".tmp"


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is complete and on disk."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if temporary.exists():
            temporary.unlink()


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as file:
        file.write(json.dumps(value, allow_nan=False).encode() + b"\n")


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> Arrays:
    with path.open("rb") as file:
        return dict(np.load(file, allow_pickle=False))


def write_weights(folder: Path, arrays: Arrays) -> None:
    with atomic(folder / WEIGHTS) as file:
        file.write(safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()}))


def read_weights(folder: Path) -> Arrays:
    return safetensors.numpy.load_file(folder / WEIGHTS)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: Any) -> str:
    """A short name for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
