"""Files that are either whole or absent. Nothing here pickles or unpickles."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy

Arrays = dict[str, np.ndarray]
WEIGHTS = "weights.safetensors"
UNFINISHED = ".cipbench-{}.tmp"
SETTLED = 3e9  # ns, after which no file system could give a further change the same time
FULL = (errno.ENOSPC, errno.EDQUOT)
READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


@contextmanager
def unfinished(folder: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, for work that is moved out when complete.

    It is locked while in use. The lock ends with the process, however that ends, and `sweep` can
    then tell that nobody will finish the work.
    """
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        (place := folder / UNFINISHED.format(uuid.uuid4().hex)).mkdir()
        with suppress(FileNotFoundError):  # a sweep may come between the making and the locking
            lock = os.open(place, os.O_RDONLY)
            with suppress(OSError):  # where nothing can be locked, nothing is swept
                fcntl.flock(lock, fcntl.LOCK_SH)
            if place.exists():
                break
            os.close(lock)
    try:
        yield place
    finally:
        shutil.rmtree(place, ignore_errors=True)
        os.close(lock)


def sweep(folder: Path) -> None:
    """Remove what killed processes left unfinished in a folder."""
    for place in folder.glob(UNFINISHED.format("*")):
        with suppress(OSError):
            lock = os.open(place, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(place)
            finally:
                os.close(lock)


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is complete and on disk."""
    with replacing(path) as new, new.open("wb") as file:
        yield file


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The same for a library that opens the file itself."""
    try:
        with unfinished(path.parent) as place:
            yield place / "file"
            with (place / "file").open("r+b") as file:
                os.fsync(file.fileno())
            (place / "file").replace(path)
    except OSError as error:
        if error.errno is None or not (
            error.filename is None or UNFINISHED[:10] in str(error.filename)
        ):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def replace_folder(new: Path, folder: Path) -> None:
    with unfinished(folder.parent) as place:
        if folder.exists():
            folder.rename(place / "replaced")
        new.rename(folder)


def is_disk_error(error: BaseException, store: Path) -> bool:
    """Whether a disk is full or the store cannot be written, for which no plugin is to blame."""
    if not isinstance(error, OSError):
        return False
    in_store = Path(str(error.filename)).absolute().is_relative_to(store.absolute())
    return error.errno in FULL or (in_store and error.errno in (*READ_ONLY, errno.EIO, errno.EFBIG))


@contextmanager
def if_writable() -> Iterator[None]:
    """Around what a command can do without, in a store that may be read-only."""
    try:
        yield
    except OSError as error:
        if error.errno not in READ_ONLY:
            raise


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


def content(path: Path) -> str:
    """A file's checksum, or a word for why it has none. A file is read once while unchanged."""
    try:
        status = path.stat()
        if time.time_ns() - status.st_ctime_ns < SETTLED:
            return checksum(path)
        # Unlike the time of modification, that of the last change cannot be set back.
        return _remembered(path, status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError as error:
        return type(error).__name__


@lru_cache(maxsize=2**16)
def _remembered(path: Path, *_: int) -> str:
    return checksum(path)


def digest(*parts: Any) -> str:
    """A short name for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
