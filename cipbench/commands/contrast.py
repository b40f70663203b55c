import math
from pathlib import Path
from typing import Any

import numpy as np

from cipbench.commands.outputs import require_writable
from cipbench.formats.given import Source, open_given
from cipbench.formats.reading import decoding
from cipbench.scores.contrast import contrasts, interval
from cipbench.support.errors import InputError, require_choice

BINS = 20
CHUNK = 256  # draws read at once


def contrast(
    draws: Source,
    region: Source,
    background: Source,
    threshold: float,
    *,
    level: float = 0.9,
    figure: str | Path | None = None,
) -> list[dict[str, Any]]:
    """For each case, the posterior of mean(region) - mean(background).

    `draws` is (case, draw, *x) or (draw, *x); the masks are shaped like x. Each is an array or a
    file. `figure` gets the first case's mean, std and histogram, as a PNG, PDF or SVG.
    """
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.9, not {level}.")
    if not math.isfinite(threshold):
        raise InputError(f"The threshold must be a finite number, not {threshold}.")
    name, fields = _real(draws, "The draws", "draws")
    masks = _mask(region, "The region"), _mask(background, "The background")
    shape = masks[0].shape
    if masks[1].shape != shape:
        raise InputError(f"The region's shape is {shape}, but the background's {masks[1].shape}.")
    if (masks[0] & masks[1]).any():
        raise InputError(f"The region and background share {(masks[0] & masks[1]).sum()} pixels.")
    cases = fields[None] if fields.shape[1:] == shape else fields
    if cases.shape[2:] != shape or cases.shape[1] < 2 or not len(cases):
        sides = ", ".join(map(str, shape))
        raise InputError(
            f"{name}: the shape is {fields.shape}; for these masks expected (cases, draws, "
            f"{sides}) or (draws, {sides}), with at least 2 draws."
        )
    if figure is not None:
        require_choice("kind of figure", Path(figure).suffix.lower(), (".png", ".pdf", ".svg"))
        require_writable(Path(figure), draws, region, background)

    results = []
    for index, case in enumerate(cases):
        parts = (contrasts(case[i : i + CHUNK], *masks) for i in range(0, len(case), CHUNK))
        values = np.concatenate(list(parts))
        if not np.isfinite(values).all():
            raise InputError(f"{name}: case {index} has NaN or infinite values under the masks.")
        counts, edges = np.histogram(values, BINS)
        results.append(
            {
                "draws": len(values),
                "mean": float(values.mean()),
                "sd": float(values.std(ddof=1)),
                "level": level,
                "interval": interval(values, level),
                "threshold": threshold,
                "probability": float(np.mean(values > threshold)),
                "histogram": {"counts": counts.tolist(), "edges": edges.tolist()},
            }
        )
    if figure is not None:
        from cipbench.reports.contrast import save_contrast_figure

        save_contrast_figure(Path(figure), cases[0], *masks, results[0])
    return results


def _real(source: Source, role: str, *names: str) -> tuple[str, np.ndarray]:
    with open_given(source, role, *names) as given:
        if given.array.dtype.kind == "c":
            raise InputError(f"{given.name}: the values are complex; expected real numbers.")
        with decoding(given.name):
            return given.name, given.array.read()


def _mask(source: Source, role: str) -> np.ndarray:
    name, values = _real(source, role, role.split()[1], "mask")
    if not values.ndim or len(np.unique(values[values != 0])) != 1 or np.isnan(values).any():
        what = "is empty" if not values.any() else "holds several labels, weights or NaN"
        raise InputError(f"{name}: the mask {what}; expected 0 outside and one value inside.")
    return np.asarray(values != 0)
