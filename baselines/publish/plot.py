"""Error against wall-clock, for each problem's main table."""

from pathlib import Path

from matplotlib.figure import Figure

from cipbench.reports.plots import COLORS, draw_error_against_time
from publish.sources import PROBLEMS, Sources


def save_plot(path: Path, sources: Sources) -> None:
    figure = Figure(figsize=(12, 5.4), layout="constrained")
    for axes, problem in zip(figure.subplots(1, len(PROBLEMS)), PROBLEMS, strict=True):
        board = sources.tables_of(problem)[0]
        rows = [row for row in board.rows if row.finished and not row.newest["oracle"]]
        rows = rows[: len(COLORS)]
        draw_error_against_time(axes, rows, board.ranked_by)
        names = [f"{place} {row.name}" for place, row in enumerate(rows, start=1)]
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16)}
        axes.legend(axes.lines, names, ncols=2, frameon=False, markerscale=0.7, **below)
        axes.set_title(problem)
    figure.savefig(path, dpi=110)
