"""Array files that users hand in and get back."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cipbench.errors import InputError
from cipbench.store.files import atomic


def read_measurements(source: ArrayLike | Path, shape: tuple[int, ...]) -> np.ndarray:
    """(case, *shape) from a `.npy` file or an array that holds one measurement or several."""
    is_file = isinstance(source, str | Path)
    name = str(source) if is_file else "The measurements"
    array = open_array(Path(name)) if is_file else np.asarray(source)
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name}: the values are {array.dtype}; expected real numbers.")
    if np.ma.is_masked(source):
        raise InputError(f"{name}: some values are masked; every value is needed.")
    if array.shape == shape:
        array = array[None]
    if array.shape[1:] != shape or not len(array):
        several = f"(cases, {', '.join(map(str, shape))})"
        raise InputError(f"{name}: the shape is {array.shape}; expected {shape} or {several}.")
    with np.errstate(over="ignore"):
        measurements = np.array(array, dtype=np.float32, order="C")
    if not np.isfinite(measurements).all():
        case, *place = map(int, np.argwhere(~np.isfinite(measurements))[0])
        value = array[case, *place]
        what = "NaN" if np.isnan(value) else f"{value}, which is not a finite float32,"
        raise InputError(f"{name}: case {case} has {what} at index {tuple(place)}.")
    return measurements


def open_array(path: Path) -> np.ndarray:
    """A `.npy` file, mapped instead of read."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(
            f"{path} is not a whole .npy file of numbers, as numpy.save writes it: {error}"
        ) from error


def require_writable(path: Path) -> None:
    """Refuse a bad output path before the work, not after it."""
    if path.is_dir():
        raise InputError(f"The output {path} is a folder; name a file.")
    existing = next(parent for parent in path.absolute().parents if parent.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Cannot write {path}: {existing} is not a writable folder.")


def write_in_pieces(path: Path, shape: tuple[int, ...], pieces: Iterable[np.ndarray]) -> None:
    """Write a float32 `.npy` file without holding more than one piece of it."""
    with atomic(path) as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for piece in pieces:
            file.write(np.ascontiguousarray(piece, "<f4").data)
