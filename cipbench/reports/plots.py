"""The report's plots. A colour always means a track, and each row is named beside its point."""

import base64
import io
import warnings
from collections.abc import Sequence
from statistics import mode
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import kstwo

from cipbench.results.identity import machine_of
from cipbench.results.ranking import Row, heading
from cipbench.scores.summary import CHECKS, LEVEL

TRACK_COLORS = {
    None: "#1f77b4",
    "pairs": "#1f77b4",
    "physics": "#d95f02",
    "known-prior": "#1b9e77",
    "control": "#666666",
}
SHORTEST = 0.01  # seconds, so that a log axis can show every row
LONGEST_NAME = 28
CORNERS = 64  # of a calibration curve


def error_against_time(rows: Sequence[Row], metric: str) -> str | None:
    figure = Figure(figsize=(7.5, max(3.2, 0.21 * len(rows) + 0.8)))
    figure.subplots_adjust(0.1, 0.55 / figure.get_figheight(), 0.68, 0.98)
    draw_error_against_time(axes := figure.add_subplot(), rows, metric)
    if not axes.lines:
        return None
    # The browser sets the text, and has the fonts that Matplotlib lacks.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_url(file, "svg+xml")


def draw_error_against_time(axes: Axes, rows: Sequence[Row], metric: str) -> None:
    """Names stand in a column on the right, in the order of their scores, so none overprints."""
    points = [
        (score, max((row.seconds["train"] or 0) + sample, SHORTEST), row)
        for row in rows
        if (sample := row.seconds["sample"]) is not None
        and (score := row.metrics.get(metric)) is not None
    ]
    points.sort(key=lambda point: point[0])
    machines = [machine_of(row.newest) for _, _, row in points]
    usual = mode(machines or [""])
    for place, (score, seconds, row) in enumerate(points):
        color = TRACK_COLORS[row.track]
        fill = color if machines[place] == usual else "white"
        if row.interval:
            axes.vlines(seconds, *row.interval, color=color, linewidth=1)
        axes.plot(seconds, score, "o", color=color, markerfacecolor=fill, markersize=5)
        name = row.name if len(row.name) <= LONGEST_NAME else row.name[: LONGEST_NAME - 1] + "…"
        line = {"arrowstyle": "-", "color": color, "alpha": 0.3, "relpos": (0, 0.5), "lw": 0.7}
        where = 1.03, (place + 0.5) / len(points)
        look: dict[str, Any] = {"color": color, "size": 9, "va": "center", "parse_math": False}
        axes.annotate(name, (seconds, score), where, "data", "axes fraction", line, **look)
    if points and points[-1][0] > max(30 * points[0][0], 0):
        # The floor lies around zero, so the axis is linear there.
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(points[-1][0]) - 3))
    apart = "\nHollow: timed on another machine, and not comparable" * (len(set(machines)) > 1)
    axes.set(xscale="log", xlabel=f"training and sampling, s{apart}")
    axes.set_ylabel(f"{heading(metric)} (lower is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(0.08)
    # With two decades in view, the minor ticks get no labels, which would overprint.
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, high / 100), high)


def calibration(row: Row) -> dict[str, Any] | None:
    """For the first seed: each check's distribution of the truth's rank among the draws, and the
    gap from the diagonal at which a check fails. Points are in a unit square, as SVG takes them."""
    curves, fewest = {}, 0
    for check in CHECKS:
        ranks = sorted(v for v in row.finished[0]["per_case"][f"{check}_rank"] if v is not None)
        if ranks:
            kept = np.unique(np.linspace(0, len(ranks) - 1, CORNERS).round().astype(int))
            steps = "".join(f"H{ranks[i]:.3f}V{1 - (i + 1) / len(ranks):.3f}" for i in kept)
            curves[check], fewest = f"M0,1{steps}H1", min(fewest or len(ranks), len(ranks))
    return {"curves": curves, "gap": round(kstwo.isf(LEVEL, fewest), 3)} if curves else None


def data_url(file: io.BytesIO, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
