"""Finds the header and the rows of data in a table that is saved as text."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cipbench.formats.columns import mentions
from cipbench.formats.numerals import MISSING, is_number
from cipbench.support.errors import InputError
from cipbench.support.progress import say

SEPARATORS = ",;\t| "
HEADER_LINES = 300  # how far down a header is looked for
COMMENTS = ("#", "%", "//", "!")
MARK = re.compile(r"""(?:[^\w\s"'(\[]+\s*|(?:REM|C)\s+(?=\S))?(?:[A-Za-z ]+[:=]\s*(?=\S))?""")
SUMMARY = re.compile(
    r"((grand |sub-? ?)?totals?|sum|mean|average|avg|median|std|sd|stdev|min|max|count)\W*", re.I
)
Row = tuple[int, list[str]]  # with its line's number


@dataclass(frozen=True)
class Rows:
    header: list[str] | None
    rows: list[Row]
    separator: str


def read_rows(path: Path, wanted: Sequence[str]) -> Rows:
    """`wanted` are lists of columns, which tell the header from a title."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
        above, separator = _named_header(lines, wanted) or _any_header(lines)
        rows = list(_split(lines[above:], separator, above))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as CSV UTF-8.") from error
    if not above:
        rows = _without_comments(rows, COMMENTS)
        return Rows(None, _rectangular(path, rows, _width(rows[0][1]) if rows else 0), separator)
    [(_, written)] = _split(lines[above - 1 : above], separator)
    mark = re.match(r"[#%!/*]*", written[0] + " ")[0]  # type: ignore[index]
    rows = [row for row in rows if row[1] != written]
    rows = _without_comments(rows, (*COMMENTS, mark or "#"))
    if rows and not any(is_number(cell) or cell.lower() == "nan" for cell in rows[0][1]):
        rows = rows[len(rows) > 1 :]  # the units
    header = _names(lines[above - 1], separator)
    if written[0] and not header[0] and all(len(row) == len(header) - 1 for _, row in rows):
        header = header[1:]  # a comment mark, set off by a separator
    elif _has_row_names(header, rows):
        header = ["", *header]
    rows = _without_summaries(path, rows)
    return Rows(header, _rectangular(path, rows, _width(header), len(header)), separator)


def _split(lines: Sequence[str], separator: str, above: int = 0) -> Iterator[Row]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield above + reader.line_num, cells


def _names(line: str, separator: str) -> list[str]:
    """A header's cells, without the comment mark or the label that may come before them."""
    if separator == " ":
        line = line.strip()[MARK.match(line.strip()).end() :]  # type: ignore[union-attr]
        cells = re.findall(r'"[^"]*"|\S+(?: [(\[][^\s]*[)\]](?!\S))?', line)
        return [cell.strip('"') for cell in cells]
    first, *rest = next(_split([line], separator), (0, [""]))[1]
    return [first[MARK.match(first).end() :].strip('"'), *rest]  # type: ignore[union-attr]


def _named_header(lines: Sequence[str], wanted: Sequence[str]) -> tuple[int, str] | None:
    """The line that names the most wanted columns and has data of its width below it."""
    candidates = []
    for separator in SEPARATORS:
        top = [next(_split([line], separator), (0, []))[1] for line in lines[: HEADER_LINES + 9]]
        for number, line in enumerate(lines[:HEADER_LINES], start=1):
            header = _names(line, separator)
            if found := sum(mentions(header, names) for names in wanted):
                below = islice(filter(None, top[number:]), 9)
                fits = any(
                    abs(_width(row) - _width(header)) <= 1 and any(map(is_number, row))
                    for row in below
                )
                plain = not any(map(is_number, header[1:]))  # unlike `x = 3`
                rank = fits, found, plain, separator != " ", _width(header), -number
                candidates.append((rank, number, separator))
    return max(candidates)[1:] if candidates else None


def _any_header(lines: Sequence[str]) -> tuple[int, str]:
    """The line above the first that is like the data, if it has their width; else 0."""

    def numbers(separator: str) -> tuple[int, int]:
        cells = [cell for _, row in _split(lines[:HEADER_LINES], separator) for cell in row]
        return (count := sum(map(is_number, cells))), count - len(cells)

    separator = max(SEPARATORS, key=numbers)
    rows = list(_split(lines[:HEADER_LINES], separator))
    data = [
        (line, row)
        for line, row in _without_comments(rows, COMMENTS)
        if any(is_number(cell) or cell.lower() == "nan" for cell in row)
    ]
    if not data:
        return (rows[0][0] if rows else 0), separator
    (line, first), width = data[0], _width(data[-1][1])
    counting = [[str(n + start) for n in range(width - (first[0] == ""))] for start in (0, 1)]
    decimals = len(data) > 1 and not all(cell.isdigit() for cell in data[1][1])
    if [cell for cell in first if cell] in counting and width > 1 and decimals:
        return line, separator  # as pandas names its columns
    headers = [(above, _names(lines[above - 1], separator)) for above, _ in rows if above < line]
    for above, header in headers[-2:]:  # the last may hold the units
        fits = _width(header) == width or (_width(header) == width - 1 and above == headers[-1][0])
        if fits and not any(map(is_number, header)):
            return above, separator
    titles = [above for above, row in rows if above < line and not row[0].startswith(COMMENTS)]
    return (titles[-1] if titles else 0), separator


def _width(cells: Sequence[str]) -> int:
    return max((column + 1 for column, cell in enumerate(cells) if cell), default=0)


def _without_comments(rows: list[Row], marks: tuple[str, ...]) -> list[Row]:
    """Where the rows of data all start with a mark, it is part of their labels."""
    kept = [row for row in rows if not row[1][0].startswith(marks) or row[1][0].lower() in MISSING]
    return kept or rows


def _has_row_names(header: list[str], rows: list[Row]) -> bool:
    """R writes a column more than it names."""
    if not rows or any(len(row) != len(header) + 1 or not header[0] for _, row in rows):
        return False
    names = [row[0] for _, row in rows]
    if not any(row[-1] for _, row in rows) or len(set(names)) < max(len(names), 2):
        return False
    return all(name.isdigit() or not is_number(name) for name in names)


def _without_summaries(path: Path, rows: list[Row]) -> list[Row]:
    """Totals may stand anywhere. A row named `mean` or `max` is a summary only at the end."""
    words = [next((m[1].lower() for m in map(SUMMARY.fullmatch, r) if m), "") for _, r in rows]
    if 2 * sum(map(bool, words)) >= len(rows):  # then such words are the rows' labels
        return rows
    last = max(index for index, word in enumerate(words) if not word)
    summaries = {i for i, word in enumerate(words) if i > last or "total" in word or word == "sum"}
    if summaries:
        lines = ", ".join(str(rows[index][0]) for index in sorted(summaries)[:5])
        say(f"{path}: left out {len(summaries)} rows of totals or statistics, at lines {lines}.")
    return [row for index, row in enumerate(rows) if index not in summaries]


def _rectangular(path: Path, rows: list[Row], least: int, most: int = 0) -> list[Row]:
    for line, row in rows:
        if len(row) < least or _width(row) > (most or least):
            raise InputError(
                f"{path}, line {line}: there are {_width(row)} values, but the "
                f"{'header' if most else 'first row'} has {least}. Is it a note, or does a number "
                "hold the separator?"
            )
    return rows
