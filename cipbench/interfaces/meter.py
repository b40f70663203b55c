"""The cost of one phase: time, counts, and what the method says about it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

COUNTS = ("flops", "network_evaluations", "forward_solves", "adjoint_solves")


class Meter:
    """A stopwatch that keeps one-off warm-up apart from the work itself."""

    def __init__(self, synchronize: Callable[[], None] = lambda: None) -> None:
        self._synchronize = synchronize
        self.reset()

    def reset(self, reading: dict[str, Any] | None = None) -> None:
        """Start from zero, or go on from an earlier `read`."""
        reading = reading or {}
        self.counts: Counter[str] = Counter(reading.get("counts", {}))
        self.notes: dict[str, Any] = dict(reading.get("notes", {}))
        self._warm_up: float = reading.get("compile", 0.0)
        self._started: float = self._now() - reading.get("seconds", 0.0) - self._warm_up

    def read(self) -> dict[str, Any]:
        return {
            "seconds": self._now() - self._started - self._warm_up,
            "compile": self._warm_up,
            "counts": dict(self.counts),
            "notes": dict(self.notes),
        }

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Book the time inside as `compile`: kernels built, libraries loaded, FLOPs counted."""
        started = self._now()
        yield
        self._warm_up += self._now() - started

    def _now(self) -> float:
        self._synchronize()
        return time.perf_counter()
