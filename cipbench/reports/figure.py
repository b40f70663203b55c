"""The papers' figure for one case: truth, measurement, and draws and moments beside a reference."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cipbench.interfaces.problem import Problem
from cipbench.support.files import Arrays, atomic

MARGINALS = 10


def save_figure(
    path: Path,
    problem: Problem,
    x: np.ndarray,
    y: np.ndarray,
    draws: Arrays,
    reference: Arrays | None,
) -> None:
    """`draws` holds each row's, by its label."""
    rows = {
        label: {"draws": d, "mean": d.mean(0), "std": d.std(0, ddof=1)}
        for label, d in draws.items()
    }
    if reference is not None:
        rows["reference"] = reference
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = _marginals(x, rows) if x.ndim == 1 else _fields(problem, x, y, rows)
        units = f" ({problem.x.units})" if problem.x.units else ""
        figure.suptitle(f"{problem.name}{units}: the first case")
        with atomic(path) as file:
            figure.savefig(file, format="png", dpi=110)


def _fields(problem: Problem, x: np.ndarray, y: np.ndarray, rows: dict[str, Arrays]) -> Figure:
    figure = Figure(figsize=(12.5, 2.2 * len(rows) + 2.6), layout="constrained")
    grid = figure.subplots(len(rows) + 1, 5, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()

    low, high = problem.x.window or (_first(x).min(), _first(x).max())
    field = (problem.x.colormap, low, high)
    std = ("magma", 0, max(_first(row["std"]).max() for row in rows.values()))
    error = ("magma", 0, max(_first(abs(row["mean"] - x)).max() for row in rows.values()))
    show_field(grid[0, 0], "truth", x, *field)
    if y.ndim == 1:
        grid[0, 1].set_axis_on()
        grid[0, 1].plot(y, ".-")
        grid[0, 1].set_title("measurement")
    else:
        channels = y.reshape(-1, *y.shape[-2:])
        for index, (axes, channel) in enumerate(zip(grid[0, 1:], channels, strict=False), start=1):
            title = f"measurement {index}" if len(channels) > 1 else "measurement"
            show_field(axes, title, channel, "viridis", channel.min(), channel.max())
    if "features" in problem.offers():
        import torch

        feature = problem.features(torch.tensor(y[None]))[0, 0].numpy()
        scale = field if problem.x.window else ("viridis", feature.min(), feature.max())
        show_field(grid[0, 4], "first feature", feature, *scale)
    for line, (name, row) in zip(grid[1:], rows.items(), strict=True):
        show_field(line[0], f"{name}: a draw", row["draws"][0], *field)
        show_field(line[1], "another draw", row["draws"][1], *field)
        show_field(line[2], "mean", row["mean"], *field)
        show_field(line[3], "std", row["std"], *std)
        show_field(line[4], "|mean - truth|", abs(row["mean"] - x), *error)
    return figure


def _first(field: np.ndarray) -> np.ndarray:
    return field[0] if field.ndim == 3 else field


def show_field(
    axes: Axes, title: str, field: np.ndarray, colors: str, low: float, high: float
) -> None:
    axes.set_axis_off()
    image = axes.imshow(_first(field), cmap=colors, vmin=low, vmax=high)
    axes.set_title(title)
    axes.figure.colorbar(image, ax=axes, shrink=0.85)


def _marginals(x: np.ndarray, rows: dict[str, Arrays]) -> Figure:
    count = min(len(x), MARGINALS)
    lines, columns = -(-count // 5), min(count, 5)
    figure = Figure(figsize=(max(2.4 * columns, 6), 2 * lines + 0.9), layout="constrained")
    samples = [row["draws"] for row in rows.values()]
    for index in range(count):
        axes = figure.add_subplot(lines, columns, index + 1)
        bins = np.histogram_bin_edges(np.concatenate([s[:, index] for s in samples]), 40).tolist()
        for sample in samples:
            axes.hist(sample[:, index], bins, density=True, histtype="step")
        axes.axvline(x[index], color="black", linewidth=1)
        axes.set(title=f"x{index + 1}", yticks=[])
    names = [*rows, "truth"]
    figure.legend([*axes.patches, *axes.lines], names, loc="outside lower center", ncols=len(names))
    return figure
