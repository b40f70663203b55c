"""Draws that another program made, read one case at a time."""

import hashlib
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from cipbench.arrays import npy_header, open_array, read_numbers, single_precision
from cipbench.errors import InputError
from cipbench.interfaces.problem import Quantity


@dataclass(frozen=True)
class OutsideDraws:
    name: str
    shape: tuple[int, ...]
    fingerprint: str | None
    raw_cases: Callable[[], Iterator[np.ndarray]]

    def cases(self, x: Quantity) -> Iterator[np.ndarray]:
        for index, case in enumerate(self.raw_cases()):
            yield single_precision(x.masked(case)[None], self.name, index)[0]

    def digest(self, x: Quantity) -> str:
        """Reading everything once also refuses a bad value before any scoring."""
        content = hashlib.sha256(repr(self.shape).encode())
        for case in self.cases(x):
            content.update(case.data)
        return content.hexdigest()


def open_draws(source: ArrayLike | Path) -> OutsideDraws:
    if not isinstance(source, str | Path):
        name, array = read_numbers(source, "The draws")
        return OutsideDraws(name, array.shape, None, lambda: iter(array))
    path, member, fingerprint = Path(source), None, None
    with _reading(path):
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                fingerprint = str(archive["fingerprint"]) if "fingerprint" in archive else None
                names = [name for name in archive if name != "fingerprint"]
            if "draws" not in names and len(names) != 1:
                raise InputError(f"{path} holds {', '.join(names)}; name the array 'draws'.")
            member = f"{'draws' if 'draws' in names else names[0]}.npy"
        with _opened(path, member) as (_, shape, fortran, dtype):
            if dtype.kind not in "fiu":
                raise InputError(f"{path}: the values are {dtype}; expected real numbers.")

    def raw_cases() -> Iterator[np.ndarray]:
        with _reading(path), _opened(path, member) as (file, *_):
            if fortran:  # a case is spread over the whole file
                whole = np.frombuffer(file.read(), dtype) if member else open_array(path)
                yield from whole.reshape(shape, order="F")
                return
            for _ in range(shape[0]):
                size = math.prod(shape[1:]) * dtype.itemsize
                yield np.frombuffer(file.read(size), dtype).reshape(shape[1:])

    return OutsideDraws(str(path), shape, fingerprint, raw_cases)


@contextmanager
def _opened(
    path: Path, member: str | None
) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
    """At the first value, with the shape, whether the order is Fortran's, and the type."""
    with zipfile.Path(path, member).open("rb") if member else path.open("rb") as file:
        yield file, *npy_header(file)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a whole .npy or .npz file of numbers: {error}") from error
