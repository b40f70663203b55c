"""What every format gives: arrays by name, which stay on disk until they are needed."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import numpy as np

from cipbench.support.errors import InputError, unknown

MOST_VALUES = 2**31  # in an array that is read whole


@dataclass(frozen=True)
class Stored:
    """An array in a file. Values that the file marks as missing are NaN."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    rows: Callable[[], Iterator[np.ndarray]] | None = None
    """Along the first axis, where the format can give one at a time."""
    groups: tuple[str, ...] = ()
    """Where its rows came from, if it is a stack of arrays."""

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        return cls(array.shape, array.dtype, lambda: array, lambda: iter(array))

    def whole(self, what: str) -> np.ndarray:
        if math.prod(self.shape) > MOST_VALUES:
            raise InputError(f"{what} has over {MOST_VALUES} values. Save fewer cases.")
        return self.read()


@dataclass(frozen=True)
class Archive:
    """A file of named arrays. A name is a path through groups or structs, such as `runs/x`."""

    path: Path
    arrays: Mapping[str, Callable[[], Stored]]
    attributes: Mapping[str, object] = field(default_factory=dict)
    """Of the file as a whole."""
    coordinates: Collection[str] = ()
    """The arrays that only label an axis, and are often named x and y."""
    hint: str = ""
    """Why an array might not be found."""

    def get(self, name: str) -> Stored:
        """In any letter case, and in any group if it is the only one of its name. A name with `*`
        stacks the arrays that it matches."""
        if name not in self.arrays and "*" in name:
            return self._stack(name)
        found = self.find(name)
        if not found:
            raise InputError(f"{self.path}: {unknown('array', name, self.arrays)}{self.hint}")
        if len(found) > 1:
            raise InputError(
                f"{self.path}: {len(found)} arrays are named '{name}', such as '{found[0]}' and "
                f"'{found[1]}'. Name one, or take each as a case: '*/{name}'."
            )
        return self.arrays[found[0]]()

    def find(self, name: str) -> list[str]:
        if name in self.arrays:
            return [name]
        wanted, plain = _plain(name), {key: _plain(key) for key in self.arrays}
        return [key for key in plain if plain[key] == wanted] or [
            key for key in plain if plain[key].endswith(f"/{wanted}")
        ]

    def labels(self, name: str) -> np.ndarray:
        """A list of texts or numbers, as text."""
        return as_text(self.get(name).whole(f"{self.path}: '{name}'"))

    def _stack(self, pattern: str) -> Stored:
        keys = [key for key in self.arrays if fnmatchcase(_plain(key), _plain(pattern))]
        if not keys:
            raise InputError(f"{self.path}: {unknown('array', pattern, self.arrays)}")
        keys.sort(key=_by_number)
        parts = [self.arrays[key]() for key in keys]
        for key, part in zip(keys, parts, strict=True):
            if part.shape != parts[0].shape:
                raise InputError(
                    f"{self.path}: '{keys[0]}' is {parts[0].shape} but '{key}' is {part.shape}, so "
                    f"'{pattern}' is not one array for each case."
                )
        return Stored(
            (len(parts), *parts[0].shape),
            np.result_type(*{part.dtype for part in parts}),
            lambda: np.stack([part.read() for part in parts]),
            lambda: (part.read() for part in parts),
            tuple(key.rpartition("/")[0] or " ".join(re.findall(r"\d+", key)) for key in keys),
        )


def as_text(values: np.ndarray) -> np.ndarray:
    """One text for each item. netCDF holds a text as a row of single characters."""
    if values.dtype == "S1" and values.ndim:
        values = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    return np.array([str(value) for value in values.flat], str)


def not_numbers(path: Path, name: str) -> InputError:
    return InputError(
        f"{path}: '{name}' is an object array (ragged lists, cells or Python objects), which is "
        "never unpickled. Save one rectangular array of real numbers."
    )


def _plain(name: str) -> str:
    return name.lower().replace(".", "/").strip("/ ")


def _by_number(name: str) -> list[str]:
    """So that run10 comes after run9."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
