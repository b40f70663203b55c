"""Measurements and draws that a user hands in, as a file or as an array."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cipbench.formats.archive import Archive, Stored, as_text
from cipbench.formats.cases import (
    CASE_AXES,
    Shape,
    as_real,
    counts_cases,
    free_length,
    in_parts,
    is_column_major,
    require_numbers,
    single_precision,
)
from cipbench.formats.reading import decoding, file_and_name, open_arrays
from cipbench.formats.table import Table
from cipbench.interfaces.problem import Quantity
from cipbench.support.errors import InputError, require_choice

Source = ArrayLike | Path
FINGERPRINT = "fingerprint"


@dataclass(frozen=True)
class Given:
    name: str
    """What messages call it."""
    array: Stored
    path: Path | None = None
    fingerprint: str | None = None

    def whole(self) -> np.ndarray:
        with decoding(self.name):
            return self.array.whole(self.name)

    def arrangement(self, cases: Shape, shape: Shape, axis: str) -> tuple[int, Shape, bool] | None:
        """The n, the shape of one item in the file, and whether the order is reversed, for an
        array of (*cases, n, *shape) or of (*shape, n, *cases)."""
        require_choice("case axis", axis, CASE_AXES)
        items = [shape]
        if self.array.dtype.kind == "c":
            halves = (shape[1:], (shape[0] // 2, *shape[1:]))
            items = [item for item in halves if in_parts(item) == shape][:1]
        found = []
        for item in items:
            first, last = (
                free_length(self.array.shape, *p) for p in ((cases, item), (item, cases))
            )
            found += [(first, item, False)] if first and axis != "last" else []
            found += [(last, item, True)] if last and axis != "first" else []
        if len(found) > 1 and is_column_major(self.path):
            parts = sum(np.prod(part) > 1 for part in (cases, *found[0][:2]))
            if parts > 1:  # else both readings are the same
                raise InputError(
                    f"{self.name}: the cases of {self.array.shape} could be on the first axis or "
                    "the last. Say which: --case-axis first or last."
                )
        return found[0] if found else None

    def described(self) -> str:
        twice = ", and each complex value counts as two" * (self.array.dtype.kind == "c")
        return f"{self.name}: the shape is {self.array.shape}{twice}"


@contextmanager
def open_given(source: Source, role: str, *names: str) -> Iterator[Given]:
    """An array; or from a file, the array that follows a colon, else the first that it has of
    `names`, else its only one."""
    if not isinstance(source, str | Path):
        if np.ma.is_masked(source):
            raise InputError(f"{role}: some values are masked; every value is needed.")
        require_numbers((array := np.asarray(source)).dtype, role)
        yield Given(role, Stored.of(array))
        return
    path, chosen = file_and_name(source)
    with open_arrays(path, [chosen] if chosen else names) as file:
        with decoding(path):
            if isinstance(file, Table):
                given = Given(str(source), _from_table(file, chosen, names), path)
            else:
                stored = file.get(chosen or _one_of(file, names))
                given = Given(str(source), stored, path, _fingerprint(file))
        require_numbers(given.array.dtype, given.name)
        yield given


def read_measurements(source: Source, shape: Shape, name: str, case_axis: str) -> np.ndarray:
    """(case, *shape), from one measurement or several. `name` is the problem's for y."""
    with open_given(source, "The measurements", name, "y", "measurements") as given:
        several = f"(cases, {', '.join(map(str, shape))})"
        wrong = f"{given.described()}; expected {shape} or {several}."
        if not (found := given.arrangement((), shape, case_axis)):
            raise InputError(wrong)
        count, item, last = found
        plain = is_column_major(given.path) or counts_cases(given.array.shape[::-1])
        if last and case_axis == "auto" and not plain:
            raise InputError(
                f"{wrong} If the cases are on the last axis, say so: --case-axis last."
            )
        values = given.whole()
        values = np.moveaxis(values.reshape(*item, count), -1, 0) if last else values
        return single_precision(as_real(values.reshape(count, *item), 1), given.name)


class Draws:
    """Another program's, which are read one case at a time where the format allows it."""

    def __init__(self, given: Given, cases: int, x: Quantity, case_axis: str) -> None:
        found = given.arrangement((cases,), x.shape, case_axis)
        if not found or found[0] < 2:
            raise InputError(
                f"{given.described()}; expected (cases, draws, *x) = "
                f"({cases}, draws, {', '.join(map(str, x.shape))}) with at least 2 draws. "
                "Use the --preset and --set that the cases were exported with."
            )
        self.given, self._cases, self._x = given, cases, x
        self.count, self._item, self._last = found

    def __iter__(self) -> Iterator[np.ndarray]:
        with decoding(self.given.name) if self.given.path else nullcontext():
            for index, case in enumerate(self._raw()):
                case = self._x.masked(as_real(case.reshape(self.count, *self._item), 1))
                yield single_precision(case[None], self.given.name, index)[0]

    def digest(self) -> str:
        """Reading everything once also refuses a bad value before any scoring."""
        content = hashlib.sha256(repr((self._cases, self.count, *self._x.shape)).encode())
        for case in self:
            content.update(case.data)
        return content.hexdigest()

    def _raw(self) -> Iterator[np.ndarray]:
        array = self.given.array
        if self._last:
            values = array.read().reshape(*self._item, self.count, self._cases)
            return iter(np.moveaxis(values, (-1, -2), (0, 1)))
        if array.rows and array.shape[0] == self._cases:
            return array.rows()
        return iter(array.read().reshape(self._cases, self.count, *self._item))


def _one_of(file: Archive, names: tuple[str, ...]) -> str:
    others = {*file.coordinates, *file.find(FINGERPRINT)}
    arrays = [key for key in file.arrays if key not in others]
    if found := [name for name in names if set(file.find(name)) - others or "*" in name]:
        return found[0]
    if len(arrays) != 1:
        held = ", ".join(arrays[:12]) + ", ..." * (len(arrays) > 12) or "no array"
        raise InputError(
            f"{file.path} holds {held}. Name the array '{names[0]}', or choose one as "
            f"{file.path}:NAME.{file.hint}"
        )
    return arrays[0]


def _fingerprint(file: Archive) -> str | None:
    """However a language keeps text: as a string, as bytes, or as a vector of either."""
    marks = [value for key, value in file.attributes.items() if key.lower() == FINGERPRINT]
    if file.find(FINGERPRINT):
        marks = [file.get(FINGERPRINT).whole(str(file.path))]
    if not marks:
        return None
    values = np.asarray(marks[0])
    return "".join(map(chr, values.flat) if values.dtype.kind in "iu" else as_text(values)).strip()


def _from_table(table: Table, chosen: str | None, names: tuple[str, ...]) -> Stored:
    """Rows that share a `case` are that case's draws, in the order of the cases' numbers."""
    name = chosen or next(filter(table.has, names), None)
    rows = table.get(name) if name else table.numbers()
    table.require_no_total(values := rows.read())
    if "draws" not in names or not table.has("case"):
        return rows
    numbers = table.get("case").read()[:, 0]
    counts = np.unique(numbers, return_counts=True)[1]
    if len(set(counts)) != 1:
        raise InputError(f"{table.path}: every case needs the same number of rows.")
    ordered = values[numbers.argsort(kind="stable")].reshape(len(counts), counts[0], -1)
    return Stored.of(ordered)
