"""Named arrays from NumPy, HDF5 and MATLAB files."""

import math
import zipfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cipbench.arrays import npy_header
from cipbench.errors import InputError, describe, needs_extra, unknown

MOST_VALUES = 2**31  # in one array
Arrays = dict[str, np.ndarray]


def read_archive(path: Path, names: Collection[str]) -> Arrays:
    read = {".npz": _read_npz, ".mat": _read_matlab}.get(path.suffix.lower(), _read_hdf5)
    try:
        return read(path, names)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged file can fail anywhere in three libraries
        raise InputError(f"{path} is not a whole {path.suffix} file: {describe(error)}") from error


def _read_npz(path: Path, names: Collection[str]) -> Arrays:
    with zipfile.ZipFile(path) as archive:

        def read(key: str) -> np.ndarray:
            with archive.open(f"{key}.npy") as file:
                shape, _, dtype = npy_header(file)
                _require_room(path, key, math.prod(shape))
                held = archive.getinfo(f"{key}.npy").file_size
                if math.prod(shape) * dtype.itemsize > held and not dtype.hasobject:
                    raise ValueError(f"'{key}' claims the shape {shape} but has {held} bytes")
                file.seek(0)
                try:
                    return np.lib.format.read_array(file, allow_pickle=False)
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
                    raise _not_numbers(path, key) from None

        return _pick(path, names, [key.removesuffix(".npy") for key in archive.namelist()], read)


def _read_matlab(path: Path, names: Collection[str]) -> Arrays:
    from scipy.io import loadmat, matlab, whosmat

    if matlab.matfile_version(path)[0] == 2:  # v7.3 is HDF5, with the axes reversed
        return {name: array.T for name, array in _read_hdf5(path, names).items()}

    shapes = {key: shape for key, shape, _ in whosmat(path)}

    def read(key: str) -> np.ndarray:
        _require_room(path, key, math.prod(shapes[key]))
        return np.asarray(loadmat(path, variable_names=[key])[key])

    return _pick(path, names, shapes, read)


def _read_hdf5(path: Path, names: Collection[str]) -> Arrays:
    with needs_extra("hdf5", f"Reading {path}"):
        import h5py

    with h5py.File(path) as file:
        found: dict[str, Any] = {}
        file.visititems(
            lambda key, item: found.update({key: item} if hasattr(item, "dtype") else {})
        )

        def read(key: str) -> np.ndarray:
            _require_room(path, key, found[key].size)
            text = h5py.check_string_dtype(found[key].dtype)
            return np.array(found[key].asstr()[()], str) if text else np.asarray(found[key][()])

        return _pick(path, names, found, read)


def _pick(
    path: Path, names: Collection[str], keys: Iterable[str], read: Callable[[str], np.ndarray]
) -> Arrays:
    arrays, keys = {}, list(keys)
    for name in names:
        alike = [key for key in keys if key.lower() == name.lower().lstrip("/")]
        if name not in keys and len(alike) != 1:
            raise InputError(f"{path}: {unknown('array', name, keys)}")
        arrays[name] = read(name if name in keys else alike[0])
        if arrays[name].dtype.hasobject:
            raise _not_numbers(path, name)
    return arrays


def _not_numbers(path: Path, name: str) -> InputError:
    return InputError(
        f"{path}: '{name}' is an object array (ragged lists, cells or structs), which is never "
        "unpickled. Save one rectangular array of numbers."
    )


def _require_room(path: Path, name: str, values: int) -> None:
    if values > MOST_VALUES:
        raise InputError(f"{path}: '{name}' has over {MOST_VALUES} values. Save fewer pairs.")
