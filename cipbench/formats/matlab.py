"""MATLAB's `.mat`: up to v7 through SciPy, and v7.3 through pymatreader.

Both drop axes of length 1, as MATLAB cannot tell a vector from a matrix with one row.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from cipbench.formats.archive import Archive, Stored, not_numbers
from cipbench.support.errors import InputError, needs_extra

MOST_BYTES = 2**31  # of an array in a v7 file
OBJECTS = (
    " The file also holds a MATLAB object, such as a table or a string array, which only MATLAB "
    "can read: convert it with table2array or cellstr."
)


@contextmanager
def open_matlab(path: Path) -> Iterator[Archive]:
    with path.open("rb") as file:
        if file.read(2) == b"# ":
            raise InputError(f"{path} is in Octave's text format. Save it with `save -v7`.")
        version = io.matlab.matfile_version(file)[0]
    with warnings.catch_warnings(action="ignore"):  # about objects, which are named if asked for
        variables = _read_hdf5(path) if version == 2 else io.loadmat(path, simplify_cells=True)
    own = {name: value for name, value in variables.items() if not name.startswith(("__", "#"))}
    leaves = dict(_leaves("", own))
    objects = [name for name, value in leaves.items() if _is_object(value)]
    arrays: dict[str, Callable[[], Stored]] = {
        name: partial(_stored, path, name, leaves[name]) for name in leaves if name not in objects
    }
    yield Archive(path, arrays, hint=OBJECTS * bool(objects))


def write_matlab(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if array.nbytes >= MOST_BYTES:
            raise InputError(
                f"'{name}' is over the 2 GB that a .mat file takes. Write an .h5 file."
            )
    with path.open("wb") as file:
        io.savemat(file, arrays)


def _read_hdf5(path: Path) -> dict[str, Any]:
    with needs_extra("hdf5", "A MATLAB v7.3 file"):
        import h5py
        from pymatreader import read_mat

    with h5py.File(path) as file:  # an object would come as the numbers that point to it
        objects = [name for name in file if "MATLAB_object_decode" in file[name].attrs]
    return read_mat(path, ignore_fields=["#subsystem#", *objects]) | dict.fromkeys(objects)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A struct's fields are named as `data/x`. Those of an array of structs are stacked."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {key: [item.get(key) for item in value] for key in value[0]}
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{name}/{key}".lstrip("/"), inner)
    else:
        yield name, value


def _is_object(value: Any) -> bool:
    return value is None or isinstance(value, io.matlab.MatlabOpaque | io.matlab.MatlabFunction)


def _stored(path: Path, name: str, value: Any) -> Stored:
    if sparse.issparse(value):
        return Stored(value.shape, value.dtype, value.toarray)
    if isinstance(value, list) or np.asarray(value).dtype.hasobject:
        return Stored.of(_cells(path, name, value))
    return Stored.of(np.asarray(value))


def _cells(path: Path, name: str, value: Any) -> np.ndarray:
    """Cells of one shape, stacked. An empty one, as a failed run leaves, is missing."""
    outer = value.shape if isinstance(value, np.ndarray) else (len(value),)
    items = value.flat if isinstance(value, np.ndarray) else value
    cells = [cell.toarray() if sparse.issparse(cell) else cell for cell in items]
    try:
        full = next(cell for cell in cells if np.size(cell))
        blank = "" if isinstance(full, str) else np.full(np.shape(full), np.nan)
        stack = np.array([cell if np.size(cell) else blank for cell in cells])
    except (ValueError, StopIteration):
        raise not_numbers(path, name) from None
    if stack.dtype.hasobject:
        raise not_numbers(path, name)
    return stack.reshape(*outer, *stack.shape[1:])
