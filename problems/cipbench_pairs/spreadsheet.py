"""Columns from a CSV file, as people save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from cipbench.errors import InputError, unknown
from cipbench_pairs.numerals import decimal_mark, to_number

SEPARATORS = ",;\t|"
HEADER_LINES = 100  # how far down a header is looked for


def read_spreadsheet(
    path: Path, numbers: Collection[str], labels: str | None, decimal: str
) -> dict[str, np.ndarray]:
    """(row, column) for each list of columns in `numbers`, and the text of the `labels` column."""
    try:
        text = path.read_text("utf-8-sig")
        header, rows = _table(path, text, [*numbers, *([labels] if labels else [])])
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as CSV UTF-8.") from error
    chosen = {names: _columns(path, header, names) for names in numbers}
    used = sorted({column for columns in chosen.values() for column in columns})
    cells = [(line, header[column], row[column]) for line, row in rows for column in used]
    mark = decimal_mark(path, cells) if decimal == "auto" else decimal
    values = np.reshape([to_number(path, cell, mark) for cell in cells], (len(rows), len(used)))
    arrays = {names: values[:, np.searchsorted(used, columns)] for names, columns in chosen.items()}
    if labels:
        column = _columns(path, header, labels)[0]
        arrays[labels] = np.array([row[column] for _, row in rows], str)
    return arrays


def _table(
    path: Path, text: str, wanted: list[str]
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the line that names the most wanted columns, under any separator."""
    names = [name.strip() for names in wanted for name in names.split(",")]
    start = "\n".join(text.split("\n", HEADER_LINES)[:HEADER_LINES])
    candidates: list[tuple[int, int, int, str, list[str]]] = [(0, 0, 0, ",", [])]
    for separator in SEPARATORS:
        for number, row in enumerate(islice(_reader(start, separator), HEADER_LINES)):
            cells = [cell.strip() for cell in row]
            found = sum(bool(_matches(cells, name)) for name in names)
            candidates.append((found, sum(map(bool, cells)), -number, separator, cells))
    *_, above, separator, header = max(candidates)
    for name in wanted:
        _columns(path, header, name)
    width = max(column for column, name in enumerate(header) if name) + 1
    rows = []
    for line, row in islice(enumerate(_reader(text, separator), start=1), 1 - above, None):
        row = [cell.strip() for cell in row]
        if not any(row) or row == header:
            continue
        if len(row) < width or any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: there are {len(row)} values, but the header has {width}. "
                "Is it a note, or does a number hold the separator?"
            )
        rows.append((line, row))
    return header, rows


def _reader(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _columns(path: Path, header: list[str], names: str) -> list[int]:
    columns = []
    for name in map(str.strip, names.split(",")):
        if not (found := _matches(header, name)):
            raise InputError(f"{path}: {unknown('column', name, filter(None, header))}")
        if len({header[column].lower() for column in found}) < len(found):
            raise InputError(f"{path}: several columns are named '{name}'. Rename them.")
        columns += found
    return columns


def _matches(header: list[str], name: str) -> list[int]:
    """The column of that name, or else those that number it, such as x1, x_2 and x[3]."""
    for flags in (0, re.IGNORECASE):
        if found := [
            i for i, cell in enumerate(header) if re.fullmatch(re.escape(name), cell, flags)
        ]:
            return found
    pattern = re.compile(re.escape(name) + r"[ _.\[(-]?(\d+)[\])]?", re.IGNORECASE)
    numbered = [(int(m[1]), i) for i, cell in enumerate(header) if (m := pattern.fullmatch(cell))]
    return [column for _, column in sorted(numbered)]
