"""The HTML report."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cipbench.reports import plots
from cipbench.reports.maps import maps
from cipbench.reports.tables import TEXT_COLUMNS, Names, table
from cipbench.results.ranking import Board

PLOTTED = 12  # rows of a table, from the top


def page(boards: list[Board], store: Path, names: Names = None) -> str:
    loader = FileSystemLoader(Path(__file__).parent)
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    sections = [_section(board, store, names) for board in boards]
    return pages.get_template("page.html").render(sections=sections, text_columns=TEXT_COLUMNS)


def _section(board: Board, store: Path, names: Names) -> dict[str, Any]:
    rows = [row for row in board.rows if row.finished]
    shown = rows[:PLOTTED]
    return {
        "table": table(board, names),
        "problem": board.example["problem"],
        "rows": board.rows,
        "hidden": len(rows) - len(shown),
        "legend": [(row.name, color) for row, color in zip(shown, plots.COLORS, strict=False)],
        "cost": plots.error_against_time(shown, board.ranked_by),
        "calibration": plots.calibration(shown),
        "maps": maps(shown, store),
    }
