"""Splits users' data so that a group, such as a patient, is never in two parts."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any, TypeVar

import numpy as np

from cipbench.interfaces.problem import ProblemOptions
from cipbench.support.seeds import stream

SPLITS = ("train", "validation", "test")
HELD_OUT, MOST_HELD_OUT = 0.15, 512  # groups for validation, and again for the test
FEWEST_TRAINING = 4
Sizes = TypeVar("Sizes", bound=ProblemOptions)


def split_groups(
    groups: Sequence[str], fixed: Mapping[str, str | None] | None = None
) -> dict[str, list[str]]:
    """The same for any order of `groups`. Those in `fixed` go where it says."""
    fixed = fixed or {}
    free = stream("split").permutation(sorted(set(groups) - set(fixed))).tolist()
    count = min(max(round(HELD_OUT * len(free)), 1), MOST_HELD_OUT)
    parts = (free[2 * count :], free[count : 2 * count], free[:count])
    return {
        split: [*sorted(name for name in fixed if fixed[name] == split), *part]
        for split, part in zip(SPLITS, parts, strict=True)
    }


def in_order(groups: Sequence[Sequence[Any]], split: str) -> list[Any]:
    """Training items stay group by group, so that the last, which a fit holds out, are new to
    it. Cases take the groups in turn, and each one's items from all over."""
    items = [item for group in groups for item in group]
    if split == "train":
        return items
    rng = stream("turns")
    turns = np.concatenate([rng.permutation(len(group)) for group in groups])
    return [items[index] for index in turns.argsort(kind="stable")]


def thinned(items: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced, and in the same order."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def limited(options: Sizes, splits: Mapping[str, Sized]) -> Sizes:
    """Nothing is taken twice: copies would hide overfitting and narrow the intervals."""
    sizes = {"pairs": splits.get("train"), "cases": splits.get("test")}
    most = {
        key: min(getattr(options, key), len(items))
        for key, items in sizes.items()
        if items is not None
    }
    return options.model_copy(update=most)
