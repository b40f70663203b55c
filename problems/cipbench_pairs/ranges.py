"""Checks on the sizes of a user's values."""

from pathlib import Path
from typing import Any

import numpy as np

from cipbench import InputError

MOST_ROUNDING = 0.05  # of a value's sd, when it is held as float32
NOISE = 1e-14  # a relative spread that is only float64's own rounding
FEW = 16  # values in a vector, up to which each is taken for a quantity of its own


def require_single_precision(what: str, cases: np.ndarray, rows: np.ndarray) -> None:
    """Each quantity must keep its spread. Where a field or a long vector is nearly still, as in
    the tail of a pulse, it is enough that its channel does, unless a value's level stands out."""
    if cases.dtype.itemsize <= 2 or cases.dtype == np.float32:
        return
    values = cases[rows[:: -(-len(rows) // 1000)]].astype(
        float if cases.dtype.kind == "f" else np.longdouble
    )
    values = values.reshape(len(values), cases.shape[1] if cases.ndim == 4 else 1, -1)
    with np.errstate(all="ignore"):
        level = np.abs(values).max(0)
        rounding, spread = (values.astype(np.float32) - values).std(0), values.std(0)
        lost = ~(rounding <= MOST_ROUNDING * spread)
        lost &= spread > NOISE * level * (cases.dtype.kind == "f")
        if cases.ndim > 2 or cases.shape[1] > FEW:
            in_all = np.hypot.reduce(rounding, 1) <= MOST_ROUNDING * np.hypot.reduce(spread, 1)
            lost &= ~in_all[:, None] | (level > 100 * np.quantile(level, 0.9, 1, keepdims=True))
    if lost.any():
        worst = np.unravel_index(np.argmax(lost * level), lost.shape)
        place = np.unravel_index(np.argmax(lost * level), cases.shape[1:])
        raise InputError(
            f"{what}: float32 cannot hold how value {', '.join(str(n + 1) for n in place)} varies "
            f"(by {spread[worst]:.3g} around {level[worst]:.3g}). Subtract its level or change "
            "its units."
        )


def bounds_of(path: Path, x: np.ndarray, mask: np.ndarray | None, given: Any) -> tuple[Any, Any]:
    """Low and high, from one range, a range for each parameter, or [lows, highs]."""
    try:
        ranges = np.array(given, float)
    except ValueError:
        ranges = np.empty(0)
    if ranges.shape == (2, *x.shape[1:]) != (2, 2):
        ranges = ranges.T
    if ranges.shape != (2,) and (x.ndim > 2 or ranges.shape != (x.shape[1], 2)):
        each = f", or a list of {x.shape[1]} such" * (x.ndim == 2)
        raise InputError(f"problem.bounds should be [low,high]{each}, as x is {x.shape[1:]}.")
    low, high = np.where(np.isnan(ranges), [-np.inf, np.inf], ranges).T
    # A file of float32 holds a value at its bound a little beyond it.
    held = (bound.astype(x.dtype) if x.dtype.kind == "f" else bound for bound in (low, high))
    least, most = x.min(0), x.max(0)
    beyond = ((least < next(held)) | (most > next(held))) & (True if mask is None else mask)
    if beyond.any():
        place = np.unravel_index(beyond.argmax(), beyond.shape)
        raise InputError(
            f"{path}: value {', '.join(str(n + 1) for n in place)} of x runs from "
            f"{least[place]:g} to {most[place]:g}, beyond problem.bounds."
        )
    return (tuple(low.tolist()), tuple(high.tolist())) if low.ndim else (float(low), float(high))
