"""The report's plots, as data URLs. Rows go by colour and number, so no label is drawn."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cipbench.results.ranking import Row, heading
from cipbench.scores.summary import CHECKS

COLORS = [
    *("#1f77b4", "#d95f02", "#1b9e77", "#d62728", "#7570b3", "#8c564b"),
    *("#e7298a", "#666666", "#9a8700", "#0f8b9e", "#000000", "#393b79"),
]
SHORTEST = 0.01  # seconds, so that a log axis can show every row


def error_against_time(rows: Sequence[Row], metric: str) -> str | None:
    axes = new_axes()
    draw_error_against_time(axes, rows, metric)
    return data_url(axes) if axes.lines else None


def draw_error_against_time(axes: Axes, rows: Sequence[Row], metric: str) -> None:
    points = [
        (number, row, max((row.seconds["train"] or 0) + sample, SHORTEST), score)
        for number, row in enumerate(rows)
        if (sample := row.seconds["sample"]) is not None
        and (score := row.metrics.get(metric)) is not None
    ]
    if not points:
        return
    for number, row, seconds, score in points:
        if row.interval:
            axes.vlines(seconds, *row.interval, color=COLORS[number], linewidth=1)
        axes.plot(seconds, score, "o", color=COLORS[number], markersize=11)
        axes.text(
            seconds,
            score,
            str(number + 1),
            color="white",
            ha="center",
            va="center_baseline",
            size=7,
        )
    scores = np.array([score for *_, score in points])
    if scores.max() > 0 and scores.max() > 30 * scores.min():
        # The floor lies around zero, so the axis is linear there.
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(scores.max()) - 2))
    axes.set(xscale="log", xlabel="training and sampling, s", ylabel=heading(metric))
    axes.margins(0.08)


def calibration(rows: Sequence[Row]) -> dict[str, str]:
    """For each check, the distribution of the truth's rank among the draws."""
    plots = {}
    for check in CHECKS:
        axes = new_axes()
        for row, color in zip(rows, COLORS, strict=False):
            ranks = [
                v for r in row.finished for v in r["per_case"][f"{check}_rank"] if v is not None
            ]
            if ranks:
                axes.step(
                    [0, *sorted(ranks), 1],
                    [*np.linspace(0, 1, len(ranks) + 1), 1],
                    color,
                    where="post",
                )
        if axes.lines:
            axes.plot([0, 1], [0, 1], "k--", linewidth=0.8)
            axes.set(xlabel=f"the truth's rank in {check}", ylabel="share of cases below")
            plots[check] = data_url(axes)
    return plots


def new_axes() -> Axes:
    axes = Figure(figsize=(3.8, 3.0), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def data_url(picture: Axes | io.BytesIO) -> str:
    if isinstance(picture, Axes):
        figure, picture = picture.get_figure(root=True), io.BytesIO()
        assert figure is not None
        figure.savefig(picture, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
