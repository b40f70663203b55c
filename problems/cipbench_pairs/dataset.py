"""A user's file, checked and split."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from cipbench import InputError, ProblemOptions
from cipbench.progress import say
from cipbench.splits import FEWEST_TRAINING, in_order, split_groups
from cipbench.store.inputs import content
from cipbench_pairs.archives import Arrays, read_archive
from cipbench_pairs.options import PairsOptions
from cipbench_pairs.spreadsheet import read_spreadsheet

SPREADSHEETS, ARCHIVES = (".csv", ".tsv", ".txt"), (".npz", ".mat", ".h5", ".hdf5", ".hdf")
MOST_ROUNDING = 0.05  # of the values' sd, when they are held as float32


@dataclass(frozen=True)
class Dataset:
    arrays: Arrays
    """x, y and perhaps y_clean."""
    mask: np.ndarray | None
    rows: dict[str, np.ndarray]
    """By split."""


def load_dataset(options: PairsOptions) -> Dataset:
    if options.path is None:
        raise InputError("'pairs' takes your own x and y: --set problem.path=FILE.")
    path = Path(options.path).expanduser()
    if not path.is_file():
        raise InputError(f"problem.path: there is no file {path}.")
    if path.suffix.lower() not in SPREADSHEETS + ARCHIVES:
        raise InputError(f"{path}: expected one of {', '.join(SPREADSHEETS + ARCHIVES)}.")
    if (options.y_clean is None) != (options.noise is None):
        raise InputError("Give both problem.y_clean and problem.noise, or neither.")
    sizeless = options.model_copy(update=dict.fromkeys(ProblemOptions.model_fields, 0))
    return _load(path, sizeless, content(path.resolve()))


@lru_cache(maxsize=1)
def _load(path: Path, options: PairsOptions, *_: object) -> Dataset:
    names = {role: name for role in ("x", "y", "y_clean") if (name := getattr(options, role))}
    if spreadsheet := path.suffix.lower() in SPREADSHEETS:
        if options.mask:
            raise InputError("problem.mask is for fields, and a CSV file holds vectors.")
        read = read_spreadsheet(path, names.values(), options.groups, options.decimal)
    else:
        read = read_archive(path, [*names.values(), *filter(None, [options.groups, options.mask])])
    for name in names.values():
        if read[name].dtype.kind not in "bfiu":
            raise InputError(
                f"{path}: '{name}' holds {read[name].dtype}; expected real numbers. "
                "Complex values go in as two channels."
            )
    arrays = {role: read[name] for role, name in names.items()}
    arrays = _cases_first(path, arrays, "first" if spreadsheet else options.case_axis)
    mask = _mask(path, read[options.mask], arrays["x"].shape[1:]) if options.mask else None
    if mask is not None:  # a y on the grid of x is often void in the same places
        arrays["x"] = np.where(mask, arrays["x"], 0)
        for role in arrays.keys() - {"x"}:
            if arrays[role].shape[-mask.ndim :] == mask.shape:
                arrays[role] = np.where(mask | np.isfinite(arrays[role]), arrays[role], 0)

    count = len(arrays["x"])
    whole = np.all([np.isfinite(a).reshape(count, -1).all(1) for a in arrays.values()], 0)
    groups = _groups(path, arrays, whole, read[options.groups] if options.groups else None)
    splits = {split: [groups[n] for n in names] for split, names in split_groups([*groups]).items()}
    lost = ""
    if len(gaps := np.flatnonzero(~whole) + 1):
        first = ", ".join(map(str, gaps[:5])) + ", ..." * (len(gaps) > 5)
        lost = f" Left out {len(gaps)} of {count} with NaN, missing or infinite values: {first}."
    if not all(splits.values()) or sum(map(len, splits["train"])) < FEWEST_TRAINING:
        raise InputError(
            f"{path}: {whole.sum()} pairs in {len(groups)} distinct groups are too few to split "
            f"three ways with {FEWEST_TRAINING} for training.{lost}"
        )
    rows = {split: np.array(in_order(part, split)) for split, part in splits.items()}
    for role, array in arrays.items():
        _require_single_precision(path, names[role], array[rows["train"][:1000]])
    _require_bounds(path, arrays["x"][whole], mask, *options.bounds)
    shares = ", ".join(f"{len(chosen)} for {split}" for split, chosen in rows.items())
    shapes = f"x {arrays['x'].shape[1:]} and y {arrays['y'].shape[1:]}"
    say(f"Read {whole.sum()} pairs of {shapes} from {path}: {shares}.{lost}")
    return Dataset(arrays, mask, rows)


def _cases_first(path: Path, arrays: Arrays, case_axis: str) -> Arrays:
    shapes = " and ".join(f"{role} {array.shape}" for role, array in arrays.items())
    if not all(1 <= array.ndim <= 4 and array.size for array in arrays.values()):
        raise InputError(
            f"{path}: the shapes are {shapes}; expected some cases, each a number, a vector, "
            "(rows, columns) or (channels, rows, columns)."
        )
    axes = {"first": [0], "last": [-1], "auto": [0, -1]}[case_axis]
    agreeing = [axis for axis in axes if len({a.shape[axis] for a in arrays.values()}) == 1]
    # MATLAB has no 1-D arrays, and its users put the cases first or last.
    agreeing = [axis for axis in agreeing if arrays["x"].shape[axis] > 1] or agreeing
    if not agreeing:
        raise InputError(f"{path}: the shapes {shapes} differ in their number of cases.")
    if len(agreeing) > 1 and path.suffix.lower() == ".mat":
        raise InputError(
            f"{path}: the cases of {shapes} could be on the first axis or the last. "
            "Say which: --set problem.case_axis=first or last."
        )
    moved = {role: np.moveaxis(array, agreeing[0], 0) for role, array in arrays.items()}
    if moved.get("y_clean", moved["y"]).shape != moved["y"].shape:
        raise InputError(f"{path}: y and y_clean must have one shape, but they are {shapes}.")
    return {role: array[:, None] if array.ndim == 1 else array for role, array in moved.items()}


def _mask(path: Path, mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    mask = mask.ravel() if len(shape) == 1 else mask
    if mask.shape not in (shape, shape[-2:]) or mask.dtype.kind not in "bfiu":
        raise InputError(
            f"{path}: the mask is {mask.shape} {mask.dtype}; expected {shape} numbers."
        )
    if not (inside := np.nan_to_num(mask) != 0).any():
        raise InputError(f"{path}: the mask is empty. It should be nonzero where x is defined.")
    return inside


def _groups(
    path: Path, arrays: Arrays, whole: np.ndarray, labels: np.ndarray | None
) -> dict[str, list[int]]:
    """Rows by label. Without labels, those that repeat a field, or a whole pair of vectors,
    stay together. Going by content makes the split the same for any order of the rows."""
    if labels is not None and labels.size != len(whole):
        raise InputError(f"{path}: there are {labels.size} group labels for {len(whole)} cases.")
    groups = defaultdict(list)
    for row in np.flatnonzero(whole):
        x, y = (
            hashlib.sha256((arrays[role][row].astype(float) + 0.0).tobytes()).hexdigest()[:16]
            for role in ("x", "y")
        )
        own = x if arrays["x"].ndim > 2 else x + y
        groups[own if labels is None else str(labels.flat[row]).lower()].append((x + y, int(row)))
    return {name: [row for _, row in sorted(rows)] for name, rows in groups.items()}


def _require_single_precision(path: Path, name: str, values: np.ndarray) -> None:
    values = values.reshape(len(values), -1).astype(float)
    with np.errstate(over="ignore", invalid="ignore"):
        rounding, spread = (values.astype(np.float32) - values).var(0), values.var(0)
        if not rounding.sum() <= MOST_ROUNDING**2 * spread.sum():
            raise InputError(
                f"{path}: float32 cannot hold how '{name}' varies (by {spread.mean() ** 0.5:.3g} "
                f"around {np.abs(values).mean():.3g}). Subtract its level or change its units."
            )


def _require_bounds(
    path: Path, x: np.ndarray, mask: np.ndarray | None, low: float | None, high: float | None
) -> None:
    values = x if mask is None else x[..., mask]
    least, most = values.min(), values.max()
    if (low is not None and least < low) or (high is not None and most > high):
        raise InputError(f"{path}: x runs from {least:g} to {most:g}, beyond problem.bounds.")
