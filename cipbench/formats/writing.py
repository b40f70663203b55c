"""Writes arrays in the format that a path's extension names."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cipbench.formats.numpy_files import write_npz
from cipbench.formats.reading import EXTENSIONS, HDF5, NETCDF, TEXT
from cipbench.formats.table import write_table
from cipbench.support.errors import InputError
from cipbench.support.files import replacing

NAMED = tuple(kind for kind in EXTENSIONS if kind != ".npy")  # the formats that hold several arrays


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TEXT


def require_format(path: Path, *shapes: tuple[int, ...], kinds: tuple[str, ...] = NAMED) -> None:
    """Before the work. `shapes` are those of one case in each array."""
    kind = path.suffix.lower()
    if kind not in (*kinds, ""):
        raise InputError(f"The output {path} should end in one of {', '.join(kinds)}.")
    if is_table(path) and any(len(shape) > 1 for shape in shapes):
        raise InputError(f"A {kind} file holds vectors, not fields. Write .npz, .mat, .h5 or .nc.")
    if kind in HDF5 + NETCDF:
        import cipbench.formats.hdf5  # noqa: F401 (which names the extra if it is missing)


def write_named(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """The file is whole or absent. For a table, the arrays have a row for each of its lines."""
    kind = path.suffix.lower()
    with replacing(path) as new:
        if kind in TEXT:
            write_table(new, arrays, TEXT[kind])
        elif kind == ".mat":
            from cipbench.formats.matlab import write_matlab

            write_matlab(new, arrays)
        elif kind in HDF5 + NETCDF:
            from cipbench.formats.hdf5 import write_hdf5, write_netcdf

            (write_hdf5 if kind in HDF5 else write_netcdf)(new, arrays)
        else:
            write_npz(new, arrays)
