"""Numbers written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from cipbench.errors import InputError

Cell = tuple[int, str, str]  # line, column, text
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
MARKS = {"point": (".", ","), "comma": (",", ".")}  # before the decimals, and between thousands
SPACERS = " '\u00a0\u202f\u2019"  # also between thousands
FORMS = {
    name: re.compile(
        rf"[+-]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}([{other}{SPACERS}]\d{{3}})+)(\{mark}\d*)?([eE][+-]?\d+)?"
    )
    for name, (mark, other) in MARKS.items()
}
PLAIN = {name: str.maketrans(mark, ".", other + SPACERS) for name, (mark, other) in MARKS.items()}


def decimal_mark(path: Path, cells: Iterable[Cell]) -> str:
    """From the first number that can be read in only one way."""
    doubtful = None
    for cell in cells:
        text = cell[2].replace("\u2212", "-")
        readings = [name for name, form in FORMS.items() if form.fullmatch(text)]
        if len(readings) == 1:
            return readings[0]
        if readings and not doubtful and ("," in text or "." in text):
            doubtful = cell
    if doubtful:
        raise InputError(
            f"{_where(path, doubtful)} could have decimals or thousands. "
            "Say which mark has the decimals: --set problem.decimal=point or comma."
        )
    return "point"


def to_number(path: Path, cell: Cell, mark: str) -> float:
    text = cell[2].replace("\u2212", "-")
    if FORMS[mark].fullmatch(text):
        return float(text.translate(PLAIN[mark]))
    if text.lower() in MISSING or text.lower().lstrip("+-") in ("inf", "infinity"):
        return math.nan
    raise InputError(f"{_where(path, cell)} is not a number with a decimal {mark}.")


def _where(path: Path, cell: Cell) -> str:
    line, column, text = cell
    return f"{path}, line {line}, column '{column}': '{text[:40]}'"
