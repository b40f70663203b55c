"""From a file's arrays to cases: which axis counts them, and how their values are held."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cipbench.support.errors import InputError

Shape = tuple[int, ...]
CASE_AXES = ("auto", "first", "last")
FEWEST_CASES = 6  # that could be split three ways


def in_parts(shape: Shape) -> Shape:
    """The shape of one complex case as real parts followed by imaginary parts. A field of
    (rows, columns) gets two channels; anything else doubles its first axis."""
    return (2, *shape) if len(shape) in (0, 2) else (2 * shape[0], *shape[1:])


def as_real(values: np.ndarray, leading: int) -> np.ndarray:
    """`leading` axes count cases or draws."""
    if not np.iscomplexobj(values):
        return values
    parts = np.stack([values.real, values.imag], leading)
    return parts.reshape(*values.shape[:leading], *in_parts(values.shape[leading:]))


def require_numbers(dtype: np.dtype, what: str) -> None:
    if dtype.kind not in "bfiuc":
        held = "text" if dtype.kind in "SU" else dtype
        raise InputError(f"{what} holds {held}; expected real or complex numbers.")


def single_precision(cases: np.ndarray, name: str, first: int = 0) -> np.ndarray:
    """A finite float32 copy. `first` is the number of the first case, for the message."""
    with np.errstate(over="ignore"):
        values = np.array(cases, dtype=np.float32, order="C")
    if not np.isfinite(values).all():
        case, *place = map(int, np.argwhere(~np.isfinite(values))[0])
        value = cases[case, *place]
        what = "NaN" if np.isnan(value) else f"{value}, which is not a finite float32,"
        raise InputError(f"{name}: case {first + case} has {what} at index {tuple(place)}.")
    return values


def shared_case_axis(path: Path, shapes: Mapping[str, Shape], asked: str) -> int:
    """0 or -1, for arrays that have the same cases but whose other axes are not known."""
    listed = " and ".join(f"{role} {shape}" for role, shape in shapes.items())
    axes = {"first": [0], "last": [-1], "auto": [0, -1]}[asked]
    axes = [axis for axis in axes if len({shape[axis] for shape in shapes.values()}) == 1]
    if not axes:
        raise InputError(f"{path}: the shapes {listed} differ in their number of cases.")
    any_shape, several = next(iter(shapes.values())), [s for s in shapes.values() if len(s) > 1]
    axes = [axis for axis in axes if any_shape[axis] >= FEWEST_CASES] or axes[:1]
    if asked != "auto" or axes == [0] or not several:
        return axes[0]
    if axes == [-1]:
        if any(counts_cases(shape[::-1]) for shape in shapes.values()):
            return -1
        raise InputError(
            f"{path}: the shapes {listed} differ in their number of cases. If the cases are on "
            "the last axis, say so: --set problem.case_axis=last."
        )
    if all(map(counts_cases, several)) and not is_column_major(path):
        return 0
    raise InputError(
        f"{path}: the cases of {listed} could be on the first axis or the last. "
        "Say which: --set problem.case_axis=first or last."
    )


def is_column_major(path: Path | None) -> bool:
    """MATLAB's users put the cases first or last, with no custom to go by."""
    return path is not None and path.suffix.lower() == ".mat"


def free_length(shape: Shape, before: Shape, after: Shape) -> int | None:
    """The n for which `shape` is (*before, n, *after), axes of length 1 aside."""
    length = math.prod(shape) // math.prod((*before, *after))
    same = [n for n in shape if n != 1] == [n for n in (*before, length, *after) if n != 1]
    return length if same and length else None


def counts_cases(shape: Shape) -> bool:
    """Whether the first axis plainly does: it is the longest by far, or the rest is square."""
    first, *rest = shape
    if len(rest) < 2:
        return first > max(rest, default=0)
    return first >= 2 * max(rest) or (rest[-1] == rest[-2] and len(set(shape)) > 1)
