"""Leaderboards as text. In every format a user's label stays text."""

import csv
import io
import json
import re
from collections.abc import Callable
from typing import Any

from tabulate import tabulate

from cipbench.reports.tables import TEXT_COLUMNS, Names, Table, table, values
from cipbench.results.ranking import Board

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def as_table(boards: list[Board], names: Names = None) -> str:
    return "\n\n".join(as_text_table(table(board, names)) for board in boards)


def as_text_table(shown: Table) -> str:
    # Two-line headings keep the table within a terminal's width.
    header = [re.sub(r" (?=\w\w)|(?<=/)", "\n", heading, count=1) for heading in shown.header]
    lines = _grid(shown, "simple", str, header).splitlines()
    for index in shown.breaks:
        lines.insert(index - len(shown.cells), "")
    above = filter(None, (shown.caption, shown.warning))
    return "\n".join([*above, "", *lines, "", *shown.notes])


def as_markdown(boards: list[Board], names: Names = None) -> str:
    return "\n\n".join(as_markdown_table(table(board, names)) for board in boards)


def as_markdown_table(shown: Table) -> str:
    notes = escape_markdown(" ".join(shown.notes))
    grid = _grid(shown, "pipe", escape_markdown)
    above = (
        f"**{escape_markdown(text.strip())}**" for text in (shown.caption, shown.warning) if text
    )
    return "\n\n".join([*above, grid, notes])


def as_latex(boards: list[Board], names: Names = None) -> str:
    def escape(text: str) -> str:
        return text.translate(LATEX_ESCAPES)

    def one(shown: Table) -> str:
        caption = escape(
            f"{shown.caption}. {' '.join(filter(None, [shown.warning, *shown.notes]))}"
        )
        lines = _grid(shown, "latex_raw", escape).splitlines()
        for index in shown.breaks:  # two lines close the table
            lines.insert(index - len(shown.cells) - 2, r"\hline")
        grid = "\n".join(lines)
        return (
            f"\\begin{{table}}\n\\centering\\small\n\\caption{{{caption}}}\n{grid}\n\\end{{table}}"
        )

    return "\n\n".join(one(table(board, names)) for board in boards)


def as_json(boards: list[Board], names: Names = None) -> str:
    return json.dumps([row for board in boards for row in values(board, names)], indent=1)


def as_csv(boards: list[Board], names: Names = None) -> str:
    rows = [_flatten(row) for board in boards for row in values(board, names)]
    text = io.StringIO()
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().rstrip("\n")


FORMATS = {
    "table": as_table,
    "markdown": as_markdown,
    "csv": as_csv,
    "json": as_json,
    "latex": as_latex,
}


def escape_markdown(text: str) -> str:
    entities = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|~$@#]|:(?=//))", r"\\\1", entities)


def _grid(
    shown: Table, style: str, escape: Callable[[str], str], header: list[str] | None = None
) -> str:
    align = ["left" if name in TEXT_COLUMNS else "right" for name in shown.header]
    cells = [[escape(cell) for cell in line] for line in shown.cells]
    headings = header or [escape(heading) for heading in shown.header]
    return tabulate(cells, headings, style, disable_numparse=True, colalign=align)


def _flatten(row: dict[str, Any]) -> dict[str, Any]:
    """Scores go by their own names, unless another column has one."""
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat |= {f"{key}_{name}": item for name, item in value.items()}
        else:
            flat[key] = " ".join(map(str, value)) if isinstance(value, list) else value
    short = {f"metrics_{name}": name for name in row.get("metrics", ()) if name not in flat}
    return {_inert(short.get(key, key)): _inert(value) for key, value in flat.items()}


def _inert(cell: Any) -> Any:
    """A spreadsheet would run some text as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
