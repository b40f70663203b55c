"""A user's file, checked and split."""

import hashlib
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cipbench import InputError, ProblemOptions
from cipbench.formats.cases import as_real, require_numbers, shared_case_axis
from cipbench.formats.reading import decoding, open_arrays
from cipbench.formats.splits import FEWEST_TRAINING, in_order, split_groups
from cipbench.formats.table import Table
from cipbench.support.files import content
from cipbench.support.progress import say
from cipbench_pairs.options import PairsOptions
from cipbench_pairs.ranges import bounds_of, require_single_precision

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Dataset:
    arrays: Arrays
    """x, y and perhaps y_clean."""
    mask: np.ndarray | None
    bounds: tuple[Any, Any]
    rows: dict[str, np.ndarray]
    """By split."""


def load_dataset(options: PairsOptions) -> Dataset:
    if options.path is None:
        raise InputError("'pairs' takes your own x and y: --set problem.path=FILE.")
    path = Path(options.path).expanduser()
    if not path.is_file():
        raise InputError(f"problem.path: there is no file {path}.")
    if (options.y_clean is None) != (options.noise is None):
        raise InputError("Give both problem.y_clean and problem.noise, or neither.")
    sizeless = options.model_dump_json(exclude=set(ProblemOptions.model_fields))
    return _load(path, sizeless, content(path.resolve()))


@lru_cache(maxsize=1)
def _load(path: Path, sizeless: str, *_: object) -> Dataset:
    options = PairsOptions.model_validate_json(sizeless)
    names = {role: name for role in ("x", "y", "y_clean") if (name := getattr(options, role))}
    arrays, mask, labels = _read(path, names, options)
    if mask is not None:  # a y on the grid of x is often void in the same places
        arrays["x"] = np.where(mask, arrays["x"], 0)
        for role in arrays.keys() - {"x"}:
            if arrays[role].shape[-mask.ndim :] == mask.shape:
                arrays[role] = np.where(mask | np.isfinite(arrays[role]), arrays[role], 0)

    count = len(arrays["x"])
    whole = np.all([np.isfinite(a).reshape(count, -1).all(1) for a in arrays.values()], 0)
    groups = _groups(path, arrays, whole, labels)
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
        require_single_precision(f"{path}: '{names[role]}'", array, np.flatnonzero(whole))
    bounds = bounds_of(path, arrays["x"][whole], mask, options.bounds)
    shares = ", ".join(f"{len(chosen)} for {split}" for split, chosen in rows.items())
    shapes = f"x {arrays['x'].shape[1:]} and y {arrays['y'].shape[1:]}"
    say(f"Read {whole.sum()} pairs of {shapes} from {path}: {shares}.{lost}")
    return Dataset(arrays, mask, bounds, rows)


def _read(
    path: Path, names: dict[str, str], options: PairsOptions
) -> tuple[Arrays, np.ndarray | None, np.ndarray | None]:
    """Real arrays with the cases first, the mask and the groups' labels."""
    wanted = [*names.values(), *filter(None, [options.groups])]
    with open_arrays(path, wanted, options.decimal) as file, decoding(path):
        if options.mask and isinstance(file, Table):
            raise InputError("problem.mask is for fields, and a text file holds vectors.")
        if not isinstance(file, Table) and {options.x, options.y} <= set(file.coordinates):
            raise InputError(
                f"{path}: '{options.x}' and '{options.y}' are the coordinates of its grid. Name "
                "the variables: --set problem.x=NAME --set problem.y=NAME."
            )
        stored = {role: file.get(name) for role, name in names.items()}
        for role, array in stored.items():
            require_numbers(array.dtype, f"{path}: '{names[role]}'")
            if alone := sorted(set(array.groups) ^ set(stored["x"].groups)):
                raise InputError(f"{path}: '{alone[0]}' has only one of x and {role}.")
        arrays = {role: one.whole(f"{path}: '{names[role]}'") for role, one in stored.items()}
        if isinstance(file, Table):
            file.require_no_total(np.hstack(list(arrays.values())))
        in_rows = isinstance(file, Table) or stored["x"].groups
        arrays = _cases_first(path, arrays, "first" if in_rows else options.case_axis)
        mask = options.mask and file.get(options.mask).whole(f"{path}: the mask")
        return (
            arrays,
            _mask(path, mask, arrays["x"].shape[1:]) if isinstance(mask, np.ndarray) else None,
            file.labels(options.groups) if options.groups else None,
        )


def _cases_first(path: Path, arrays: Arrays, case_axis: str) -> Arrays:
    shapes = {role: array.shape for role, array in arrays.items()}
    listed = " and ".join(f"{role} {shape}" for role, shape in shapes.items())
    if not all(1 <= array.ndim <= 4 and array.size for array in arrays.values()):
        raise InputError(
            f"{path}: the shapes are {listed}; expected some cases, each a number, a vector, "
            "(rows, columns) or (channels, rows, columns)."
        )
    axis = shared_case_axis(path, shapes, case_axis)
    moved = {role: as_real(np.moveaxis(array, axis, 0), 1) for role, array in arrays.items()}
    if moved.get("y_clean", moved["y"]).shape != moved["y"].shape:
        raise InputError(f"{path}: y and y_clean must have one shape, but they are {listed}.")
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
    for row in np.flatnonzero(whole).tolist():
        x, y = (
            hashlib.sha256((arrays[role][row].astype(float) + 0.0).tobytes()).hexdigest()[:16]
            for role in ("x", "y")
        )
        own = x if arrays["x"].ndim > 2 else x + y
        groups[own if labels is None else _label(path, labels, row)].append((x + y, row))
    return {name: [row for _, row in sorted(rows)] for name, rows in groups.items()}


def _label(path: Path, labels: np.ndarray, row: int) -> str:
    """Without the differences that nobody can see."""
    letters = unicodedata.normalize("NFKC", labels[row])
    label = " ".join("".join(c for c in letters if unicodedata.category(c) != "Cf").split()).lower()
    if label in ("", "nan"):  # as merged cells leave all but a group's first row
        raise InputError(f"{path}: case {row + 1} has no group label. Every case needs one.")
    return label
