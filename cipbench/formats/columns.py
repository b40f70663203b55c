"""Which columns of a table a list of names means."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cipbench.support.errors import InputError, unknown

UNITS = r"(?:\s*[(\[][^()\[\]]*[^\d()\[\],\s][^()\[\]]*[)\]]|\s*/\s*[^\d\s].*)?"
NUMBERS = r"[ _.\[(-]*(\d+(?:[ ,_.]+\d+)*)[\])]?"


def columns(path: Path, header: Sequence[str], names: str) -> list[int]:
    """`names` are separated by commas, and may hold commas themselves."""
    chosen, listed = [], list(_listed(header, names))
    alone = listed == [names.strip()]
    for name in listed:
        exact, numbered = _exact(header, name), _numbered(header, name)
        if not (exact or numbered):
            raise InputError(f"{path}: {unknown('column', name, filter(None, header))}")
        found = exact or numbered
        if exact and numbered and alone:
            found = _repeated(path, header, name, exact, numbered)
        if len({header[column].lower() for column in found}) < len(found):
            raise InputError(f"{path}: several columns are named '{name}'. Rename them.")
        if not exact:
            _require_no_stray(path, header, name, found)
        chosen += found
    return chosen


def mentions(header: Sequence[str], names: str) -> int:
    """How many of the names find a column."""
    return sum(bool(_exact(header, n) or _numbered(header, n)) for n in _listed(header, names))


def _listed(header: Sequence[str], names: str) -> Iterator[str]:
    pieces = names.split(",")
    while pieces:
        joined = [
            ",".join(pieces[:n]).strip().strip('"') for n in range(1, min(len(pieces), 9) + 1)
        ]
        count = max((n for n, name in enumerate(joined) if n and _exact(header, name)), default=0)
        pieces = pieces[count + 1 :]
        if joined[count]:
            yield joined[count]


def _exact(header: Sequence[str], name: str) -> list[int]:
    """Failing that, in another letter case, or with its units."""
    if name in header:
        return [column for column, cell in enumerate(header) if cell == name]
    pattern = r"\s*".join(map(re.escape, re.split(r"\s+|(?<=,)", name)))
    for suffix in ("", UNITS):
        form = re.compile(pattern + suffix, re.IGNORECASE)
        if found := [column for column, cell in enumerate(header) if form.fullmatch(cell)]:
            return found
    return []


def _numbered(header: Sequence[str], name: str) -> list[int]:
    """Such as x1, x_2, x[3], x[1,4] and x5 (m), in the order of their numbers."""
    form = re.compile(re.escape(name) + NUMBERS + UNITS, re.IGNORECASE)
    found = [(m[1], column) for column, cell in enumerate(header) if (m := form.fullmatch(cell))]
    ordered = sorted((tuple(map(int, re.findall(r"\d+", text))), column) for text, column in found)
    return [column for _, column in ordered]


def _repeated(
    path: Path, header: Sequence[str], name: str, exact: list[int], numbered: list[int]
) -> list[int]:
    """pandas and R save a name that was repeated as x, x.1, x.2."""
    first = header[exact[0]]
    if [header[c] for c in numbered] == [f"{first}.{n + 1}" for n in range(len(numbered))]:
        return exact + numbered
    both = ",".join(header[column] for column in [*exact, *numbered][:4])
    raise InputError(
        f"{path}: '{name}' could be the column of that name, or also those that number it. List "
        f"the columns, as in {both}; or write '{name},' for the one alone."
    )


def _require_no_stray(path: Path, header: Sequence[str], name: str, found: list[int]) -> None:
    """A column whose name has something stuck to it would be dropped without a word."""
    form = re.compile(rf"(?<![^\W\d]){re.escape(name)}[ _.\[(-]*(\d+)(?!\w)", re.IGNORECASE)
    taken = {int(m[1]) for column in found if (m := form.search(header[column]))}
    for cell in header:
        if (m := form.search(cell)) and int(m[1]) not in taken and "_" not in cell[: m.start()]:
            raise InputError(
                f"{path}: is the column '{cell[:60]}' one of '{name}'? Rename it, or list the "
                "columns separated by commas."
            )
