"""Array files that users hand in and get back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from cipbench.errors import InputError, RunError
from cipbench.store.files import atomic


def read_numbers(source: ArrayLike | Path, role: str, kinds: str = "fiu") -> tuple[str, np.ndarray]:
    """What messages should call an array or `.npy` file, and its values, mapped if a file."""
    is_file = isinstance(source, str | Path)
    name = str(source) if is_file else role
    array = open_array(Path(name)) if is_file else np.asarray(source)
    if array.dtype.kind not in kinds:
        raise InputError(f"{name}: the values are {array.dtype}; expected real numbers.")
    if np.ma.is_masked(source):
        raise InputError(f"{name}: some values are masked; every value is needed.")
    return name, array


def real(values: ArrayLike, what: str) -> np.ndarray:
    """A plugin's values. A cast would drop an imaginary part or a mask without a word."""
    if np.ma.is_masked(values):
        raise RunError(f"{what} with masked values; every value is needed.")
    if np.iscomplexobj(array := np.asarray(values)):
        raise RunError(
            f"{what} with complex values. Take the real part, as after an inverse FFT, or give "
            "the two parts as two channels."
        )
    return array


def read_measurements(source: ArrayLike | Path, shape: tuple[int, ...]) -> np.ndarray:
    """(case, *shape) from a `.npy` file or an array that holds one measurement or several."""
    name, array = read_numbers(source, "The measurements")
    if array.shape == shape:
        array = array[None]
    if array.shape[1:] != shape or not len(array):
        several = f"(cases, {', '.join(map(str, shape))})"
        raise InputError(f"{name}: the shape is {array.shape}; expected {shape} or {several}.")
    return single_precision(array, name)


def single_precision(cases: np.ndarray, name: str, first: int = 0) -> np.ndarray:
    """A finite float32 copy. `first` is the number of the first case, for the message."""
    with np.errstate(over="ignore"):
        values = np.array(cases, dtype=np.float32, order="C")
    if not np.isfinite(values).all():
        case, *place = map(int, np.argwhere(~np.isfinite(values))[0])
        value = cases[case, *place]
        what = "NaN" if np.isnan(value) else f"{value}, which is not a finite float32,"
        raise InputError(f"{name}: case {first + case} has {what} at index {tuple(place)}.")
    return values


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


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the type. It stops at the first value."""
    npy = np.lib.format
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


@contextmanager
def array_writer(path: Path, shape: tuple[int, ...]) -> Iterator[Callable[[np.ndarray], object]]:
    """Yields a function that appends a piece to a float32 `.npy` file."""
    with atomic(path) as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        yield lambda piece: file.write(np.ascontiguousarray(piece, "<f4").data)
