"""Numbers written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from cipbench.support.errors import InputError

Cell = tuple[int, str, str]  # line, column, text
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "missing", "--"}
MISSING |= {"#div/0!", "#value!", "#num!", "#ref!", "inf", "-inf", "+inf", "infinity", "-infinity"}
MARKS = {"point": (".", ","), "comma": (",", ".")}  # before the decimals, and between thousands
SPACERS = " '\u00a0\u202f\u2019"  # also between thousands
FORMS = {
    name: re.compile(
        rf"[+-]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}([{other}{SPACERS}]\d{{3}})+)(\{mark}\d*)?([eEdD][+-]?\d+)?"
    )
    for name, (mark, other) in MARKS.items()
}
PLAIN = {  # Fortran writes its exponents with a D
    name: str.maketrans(f"{mark}dD\u2212", ".ee-", other + SPACERS)
    for name, (mark, other) in MARKS.items()
}
COMPLEX = re.compile(
    r"\(?([+-]?[\d.,]+(?:[eE][+-]?\d+)?) ?((?:[+-]|\+-) ?[\d.,][^()]*?)(?:[ij]|im)\)?"
)


def is_number(text: str) -> bool:
    text = text.replace("\u2212", "-")
    return any(form.fullmatch(text) for form in (*FORMS.values(), COMPLEX))


def decimal_mark(path: Path, cells: Iterable[Cell], separator: str) -> str:
    """From the first number that can be read in only one way. Failing that, a file that is
    separated by commas has decimal points."""
    doubtful = None
    for cell in cells:
        text = cell[2].replace("\u2212", "-")
        readings = [name for name, form in FORMS.items() if form.fullmatch(text)]
        if len(readings) == 1:
            return readings[0]
        if readings and not doubtful and ("," in text or ("." in text and separator != ",")):
            doubtful = cell
    if doubtful:
        raise InputError(
            f"{_where(path, doubtful)} could have decimals or thousands. "
            "Write one number with more decimals, or for pairs say which mark has them: "
            "--set problem.decimal=point or comma."
        )
    return "point"


def to_number(path: Path, cell: Cell, mark: str) -> float | complex:
    text = cell[2].replace("\u2212", "-")
    if FORMS[mark].fullmatch(text):
        return float(text.translate(PLAIN[mark]))
    if text.lower() in MISSING:
        return math.nan
    if both := COMPLEX.fullmatch(text):
        parts = (both[1], both[2].replace(" ", "").replace("+-", "-"))
        if all(FORMS[mark].fullmatch(part) for part in parts):
            return complex(*(float(part.translate(PLAIN[mark])) for part in parts))
    raise InputError(f"{_where(path, cell)} is not a number with a decimal {mark}.")


def _where(path: Path, cell: Cell) -> str:
    line, column, text = cell
    return f"{path}, line {line}, column '{column}': '{text[:40]}'"
