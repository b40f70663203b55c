"""The posterior of a contrast, as text and as Figure 1 of Adler and Öktem 2018."""

from pathlib import Path
from typing import Any

import numpy as np

from cipbench.support.files import atomic

BAR = 40  # characters


def contrast_text(results: list[dict[str, Any]]) -> str:
    blocks = []
    for index, result in enumerate(results):
        counts, edges = result["histogram"]["counts"], result["histogram"]["edges"]
        bars = [
            f"{low:>11.4g} to {high:<11.4g} {'#' * -(-BAR * count // max(counts))}".rstrip()
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        ]
        blocks.append("\n".join([f"Case {index}: {_summary(result, '; ')}", *bars]))
    return "\n\n".join(blocks)


def save_contrast_figure(
    path: Path,
    draws: np.ndarray,
    region: np.ndarray,
    background: np.ndarray,
    result: dict[str, Any],
) -> None:
    from matplotlib.figure import Figure

    from cipbench.reports.figure import show_field

    maps = 3 * (region.ndim == 2)
    figure = Figure(figsize=(3.6 * maps + 4.2, 3.4), layout="constrained")
    *pictures, histogram = figure.subplots(1, maps + 1, squeeze=False)[0]
    if maps:
        mean, std = draws.mean(0, float), draws.std(0, float, ddof=1)
        # A window around the masks, or bone and air would hide a faint contrast.
        near, sd = mean[region | background], std[region | background].mean()
        low, high = near.min() - 12 * sd, near.max() + 12 * sd
        show_field(pictures[0], "a draw", draws[0], "gray", low, high)
        show_field(pictures[1], "mean, with region and background", mean, "gray", low, high)
        show_field(pictures[2], "std", std, "magma", 0, std.max())
        for mask, color in ((region, "tab:red"), (background, "tab:blue")):
            pictures[1].contour(mask, [0.5], colors=color, linewidths=0.8)
    histogram.stairs(*result["histogram"].values(), fill=True, color="tab:gray")
    histogram.axvspan(*result["interval"], color="tab:blue", alpha=0.15)
    histogram.axvline(result["threshold"], color="tab:red")
    histogram.set(xlabel="mean(region) - mean(background)", ylabel="draws")
    histogram.set_title(_summary(result, "\n"), fontsize=9)
    with atomic(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=110)


def _summary(result: dict[str, Any], separator: str) -> str:
    low, high = result["interval"]
    return (
        f"contrast {result['mean']:.3g}, "
        f"{100 * result['level']:g}% interval {low:.3g} to {high:.3g}"
        f"{separator}P(> {result['threshold']:g}) = {result['probability']:.3f}, "
        f"from {result['draws']} draws"
    )
