"""Tables saved as text: separated by commas, semicolons, tabs, bars or spaces."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from cipbench.formats.archive import Stored
from cipbench.formats.columns import columns, mentions
from cipbench.formats.numerals import MISSING, decimal_mark, is_number, to_number
from cipbench.formats.rows import read_rows
from cipbench.support.errors import InputError

COUNTERS = ("case", "draw", "index", "id", "run")


class Table:
    """Gives a list of columns as an array (row, column), as an `Archive` gives one by its name."""

    def __init__(self, path: Path, wanted: Sequence[str], decimal: str = "auto") -> None:
        found = read_rows(path, wanted)
        self.path, self._rows, self._named = path, found.rows, found.header is not None
        width = min((len(row) for _, row in self._rows), default=0)
        self._header = found.header or [str(column + 1) for column in range(width)]
        used = {c for names in wanted if self.has(names) for c in self._columns(names)}
        self._used = [c for c in sorted(used) if self._is_numeric(c)] or self._numeric()
        cells = ((line, self._header[c], row[c]) for line, row in self._rows for c in self._used)
        self._mark = decimal_mark(path, cells, found.separator) if decimal == "auto" else decimal

    def has(self, names: str) -> bool:
        return self._named and mentions(self._header, names) > 0

    def get(self, names: str) -> Stored:
        return Stored.of(self._values(self._columns(names)))

    def numbers(self) -> Stored:
        """Every column of numbers but those that count the rows, where their order is certain:
        they have no names, or are numbered."""
        kept = [c for c in self._numeric() if self._header[c].lower() not in COUNTERS]
        stems = {re.split(r"[ _.\[(-]*\d", self._header[column])[0] for column in kept}
        if len(kept) > 1 and len(stems) > 1:
            raise InputError(
                f"{self.path}: say which columns to take, in the problem's order, as in "
                f"{self.path}:{','.join(self._header[column] for column in kept[:3])}"
            )
        kept.sort(key=lambda column: list(map(int, re.findall(r"\d+", self._header[column]))))
        return Stored.of(self._values(kept))

    def labels(self, name: str) -> np.ndarray:
        column = self._columns(name)[0]
        return np.array([row[column] for _, row in self._rows], str)

    def require_no_total(self, values: np.ndarray) -> None:
        """Whatever its label, the first or last of these rows must not sum up the rest."""
        values = np.real(values)
        for index in (-1, 0) if len(values) > 8 else ():
            rest = np.ma.masked_invalid(np.delete(values, index, 0))
            given = np.isfinite(values[index]) & (rest.std(0) > 0).filled(False)
            row, rest = values[index, given], rest[:, given]
            for word, summary in (("total", rest.sum(0)), ("mean", rest.mean(0))):
                rounding = rest.std(0) * (0.02 if word == "total" else 0.002) + 1e-6 * abs(summary)
                # The centre of a designed experiment is the mean of its x, but not of its y.
                if len(row) > (word == "mean") and (abs(row - summary) <= rounding).all():
                    raise InputError(
                        f"{self.path}, line {self._rows[index][0]}: this row is the {word} of the "
                        "others. Delete it or, if it is a case, move it among them."
                    )

    def _columns(self, names: str) -> list[int]:
        if self._rows and not self._named:
            raise InputError(f"{self.path} has no header. Add a line that names the columns.")
        return columns(self.path, self._header, names)

    def _is_numeric(self, column: int) -> bool:
        return any(is_number(row[column]) for _, row in self._rows)

    def _numeric(self) -> list[int]:
        def blank(column: int) -> bool:
            cells = {row[column].lower() for _, row in self._rows}
            return cells <= MISSING and (self._named or cells != {""})

        named = (column for column, name in enumerate(self._header) if name)
        return [column for column in named if self._is_numeric(column) or blank(column)]

    def _values(self, chosen: list[int]) -> np.ndarray:
        def read(line: int, row: list[str]) -> np.ndarray:
            cells = [row[column] for column in chosen]
            if self._mark == "point" and "_" not in "".join(cells):
                with suppress(ValueError):  # plain numbers need none of our care
                    return np.array(cells, float)
            named = ((line, self._header[column], row[column]) for column in chosen)
            return np.array([to_number(self.path, cell, self._mark) for cell in named])

        return np.reshape([read(*row) for row in self._rows], (len(self._rows), len(chosen)))


def write_table(path: Path, arrays: Mapping[str, np.ndarray], separator: str) -> None:
    """Each array is a column of labels (row,) or several of numbers (row, column)."""
    header = [
        f"{name}{n + 1}" if array.ndim > 1 else name
        for name, array in arrays.items()
        for n in range(array[0].size)
    ]
    with path.open("w", encoding="utf-8") as file:
        file.write(separator.join(header) + "\n")
        for parts in zip(*arrays.values(), strict=True):
            file.write(separator.join(str(v) for part in parts for v in np.ravel(part)) + "\n")
