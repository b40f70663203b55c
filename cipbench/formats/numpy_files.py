"""NumPy's `.npy` and `.npz`, without unpickling."""

import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from cipbench.formats.archive import Archive, Stored, not_numbers


@contextmanager
def open_npy(path: Path) -> Iterator[Archive]:
    """Its one array is named after the file. A structured array's fields go by their own names."""
    array = _stored(path, path.stem, lambda: path.open("rb"), path.stat().st_size)
    array = Stored(array.shape, array.dtype, partial(mapped, path), array.rows)
    fields = {name: partial(Stored.of, mapped(path)[name]) for name in array.dtype.names or ()}
    yield Archive(path, fields) if fields else Archive(path, {path.stem: lambda: array})


@contextmanager
def open_npz(path: Path) -> Iterator[Archive]:
    with zipfile.ZipFile(path) as archive:
        members = {one.filename.removesuffix(".npy"): one for one in archive.infolist()}
        arrays = {
            name: partial(_stored, path, name, partial(archive.open, one), one.file_size)
            for name, one in members.items()
        }
        yield Archive(path, arrays)


def mapped(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextmanager
def npy_writer(path: Path, shape: tuple[int, ...]) -> Iterator[Callable[[np.ndarray], object]]:
    """Yields a function that appends a piece to a float32 `.npy` file."""
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        yield lambda piece: file.write(np.ascontiguousarray(piece, "<f4").data)


def _stored(path: Path, name: str, opened: Callable[[], IO[bytes]], size: int) -> Stored:
    npy = np.lib.format
    with opened() as file:
        first = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        (shape, fortran, dtype), start = header(file), file.tell()
    if dtype.hasobject:
        raise not_numbers(path, name)
    if math.prod(shape) * dtype.itemsize > size - start:
        raise ValueError(f"'{name}' claims the shape {shape} but has {size} bytes")

    def read() -> np.ndarray:
        with opened() as file:
            return npy.read_array(file, allow_pickle=False)

    def rows() -> Iterator[np.ndarray]:
        with opened() as file:
            file.seek(start)
            for _ in range(shape[0]):
                row = file.read(math.prod(shape[1:]) * dtype.itemsize)
                yield np.frombuffer(row, dtype).reshape(shape[1:])

    return Stored(shape, dtype, read, None if fortran else rows)
