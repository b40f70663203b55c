"""Finds a fit that is kept in a global or on a class, and not on its object.

Such a fit is gone in the next process, and is still there for the next seed.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from cipbench.interfaces.method import Method
from cipbench.store.objects import Reach, is_torch
from cipbench.store.source import reach_of
from cipbench.support.errors import RunError

_unfitted: dict[tuple[str, str], Any] = {}
"""By label and digest: what a variable held before a fit gave it that value. A second fit may
give it the same, and would seem to change nothing."""


class SharedState:
    """The variables that a method's functions reach, as they are before `fit`."""

    def __init__(self, cls: type[Method]) -> None:
        self._cls, self._before = cls, reach_of(cls)
        self._values = {
            label: _unfitted.get((label, self._before.digests[label]), _copy(value))
            for label, value in self._before.values.items()
            if label in self._before.setters
        }

    def require_unused(self, draw: Callable[[], np.ndarray]) -> None:
        """After `fit`. `draw` loads the saved fit into a new object, and makes seeded draws.

        A log, a counter or a cache does no harm, as the draws are the same without it.
        """
        after, changed = reach_of(self._cls), []
        for label in (
            self._values.keys() & after.setters.keys()
            | after.setters.keys() - self._before.setters.keys()
        ):
            key = label, after.digests[label]
            if key in _unfitted or key[1] != self._before.digests.get(label):
                _unfitted.setdefault(key, self._values.get(label))
                changed.append(label)
        in_place = [
            k
            for k in changed
            if _is_numbers(after.values[k]) and after.values[k] is self._values.get(k)
        ]
        if changed and (in_place or not self._draws_agree(after, changed, draw)):
            names = " and ".join(sorted({label.lstrip("'") for label in in_place or changed}))
            raise RunError(
                f"'{self._cls.name}' keeps part of its fit in {names}, which all of its objects "
                "share and no saved fit holds. Set it on `self`, in `__init__` or `fit`."
            )

    def _draws_agree(
        self, after: Reach, changed: list[str], draw: Callable[[], np.ndarray]
    ) -> bool:
        def draw_with(values: Mapping[str, Any]) -> np.ndarray | None:
            with _replaced(after, {k: _copy(values.get(k)) for k in changed}), suppress(Exception):
                return draw()
            return None

        fitted, again, unfitted = map(draw_with, (after.values, after.values, self._values))
        if fitted is None:  # sampling will fail, and say why
            return True
        repeats = np.array_equal(fitted, np.asarray(again))
        return unfitted is not None and (not repeats or np.array_equal(fitted, unfitted))


@contextmanager
def _replaced(reach: Reach, values: Mapping[str, Any]) -> Iterator[None]:
    try:
        for label, value in values.items():
            reach.setters[label](value)
        yield
    finally:
        for label in values:
            reach.setters[label](reach.values[label])


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value, "Tensor") or is_torch(value, "Module")


def _copy(value: Any) -> Any:
    """Arrays and networks may be large, and a change to one is a fault whatever the draws."""
    if not (_is_numbers(value) or isinstance(value, type | FunctionType | ModuleType)):
        with suppress(Exception):
            return deepcopy(value)
    return value
