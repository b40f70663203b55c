"""HDF5 through h5py, and netCDF through netCDF4, which applies the CF conventions."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from cipbench.formats.archive import Archive, Stored, not_numbers
from cipbench.support.errors import InputError, needs_extra

with needs_extra("hdf5", "An HDF5 or netCDF file"):
    import h5py

# The marks of netCDF on a dataset, whatever its file is called.
CONVENTIONS = {"_FillValue", "missing_value", "valid_min", "valid_max", "valid_range", "_Unsigned"}
CONVENTIONS |= {"scale_factor", "add_offset", "DIMENSION_LIST"}


@contextmanager
def open_hdf5(path: Path) -> Iterator[Archive]:
    with h5py.File(path) as file, ExitStack() as stack:
        as_netcdf = cache(lambda: stack.enter_context(_netcdf4().Dataset(path)))

        def stored(name: str, dataset: Any, member: str | None = None) -> Stored:
            if isinstance(dataset, h5py.ExternalLink):
                raise InputError(
                    f"{path}: '{name}' is a link to another file. Name that file, "
                    f"{dataset.filename}, and its array {dataset.path}."
                )
            if CONVENTIONS & dataset.attrs.keys():
                return _variable(path, as_netcdf()[dataset.name])
            if h5py.check_string_dtype(dataset.dtype):
                return Stored.of(np.array(dataset.asstr("utf-8", "replace")[()], str))
            view = dataset.fields(member) if member else dataset
            kind = dataset.dtype[member] if member else dataset.dtype
            if kind.hasobject:
                raise not_numbers(path, name)
            # HDF5's own fill value stands in the rows that a failed run never wrote.
            fill = dataset.fillvalue if kind.kind in "fiu" and not member else 0
            return _sliced(dataset.shape + kind.shape, lambda at: _filled(view[at], fill))

        arrays: dict[str, Callable[[], Stored]] = {}
        attributes = {key: file.attrs[key] for key in file.attrs if key.lower() == "fingerprint"}
        for name, dataset in (datasets := dict(_datasets(file, "", set()))).items():
            members = getattr(getattr(dataset, "dtype", None), "names", None) or ()
            if members and not _is_complex(dataset.dtype):
                arrays |= {f"{name}/{m}": partial(stored, name, dataset, m) for m in members}
            else:
                arrays[name] = partial(stored, name, dataset)
        scales = [name for name, one in datasets.items() if getattr(one, "is_scale", False)]
        yield Archive(path, arrays, attributes, scales)


@contextmanager
def open_netcdf(path: Path) -> Iterator[Archive]:
    def variables(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        yield from ((prefix + name, one) for name, one in group.variables.items())
        for name, inner in group.groups.items():
            yield from variables(inner, f"{prefix}{name}/")

    with _netcdf4().Dataset(path) as file:
        found = dict(variables(file, ""))
        arrays = {name: partial(_variable, path, one) for name, one in found.items()}
        coordinates = [name for name, one in found.items() if one.dimensions == (one.name,)]
        yield Archive(path, arrays, file.__dict__, coordinates)


def write_hdf5(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = str(array) if array.dtype.kind == "U" else array


def write_netcdf(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with _netcdf4().Dataset(path, "w") as file:
        for name, array in arrays.items():
            if array.dtype.kind == "U":
                file.setncattr(name, str(array))
                continue
            axes = [file.createDimension(f"{name}_{n}", size) for n, size in enumerate(array.shape)]
            file.createVariable(name, array.dtype, axes)[:] = array


def _netcdf4() -> Any:
    with needs_extra("hdf5", "A netCDF file"):
        import netCDF4
    return netCDF4


def _datasets(group: Any, prefix: str, above: set[Any]) -> Iterator[tuple[str, Any]]:
    """Through links, but not into other files, which no store key would cover."""
    for name in group:
        if isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
            yield prefix + name, link
        elif isinstance(item := group.get(name), h5py.Dataset):
            yield prefix + name, item
        elif isinstance(item, h5py.Group) and item.id not in (inside := above | {group.id}):
            yield from _datasets(item, f"{prefix}{name}/", inside)


def _variable(path: Path, variable: Any) -> Stored:
    def part(at: Any) -> np.ndarray:
        with warnings.catch_warnings(action="error", category=UserWarning):
            try:
                return np.asanyarray(variable[at])
            except UserWarning as ignored:  # the library would take such a fill value for data
                cause = " ".join(str(ignored).removeprefix("WARNING:").split())
                raise InputError(f"{path}: '{variable.name}' cannot be decoded: {cause}.") from None

    if variable.dtype is str or variable.dtype == "S1":
        values = np.ma.getdata(part(...))
        return Stored.of(values.astype(str) if values.dtype.hasobject else values)
    return _sliced(variable.shape, part)


def _sliced(shape: tuple[int, ...], part: Callable[[Any], np.ndarray]) -> Stored:
    def values(at: Any) -> np.ndarray:
        found = part(at)
        if _is_complex(found.dtype):
            real, imaginary = found.dtype.names or ()
            return found[real] + 1j * found[imaginary]
        masked = np.ma.is_masked(found)
        return np.ma.filled(found * np.float32(1), np.nan) if masked else np.asarray(found)

    dtype = values(slice(0, 0) if shape else ...).dtype
    return Stored(shape, dtype, partial(values, ...), lambda: map(values, range(shape[0])))


def _filled(values: np.ndarray, fill: float) -> np.ndarray:
    return np.ma.masked_equal(values, fill) if fill else np.asarray(values)


def _is_complex(dtype: np.dtype) -> bool:
    return [name.lower() for name in dtype.names or ()] in (
        ["r", "i"],
        ["re", "im"],
        ["real", "imag"],
    )
