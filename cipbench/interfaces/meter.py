"""The cost of one phase: time, counts, and what the method says about it."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

COUNTS = ("flops", "network_evaluations", "forward_solves", "adjoint_solves", "tangent_solves")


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
            "counts": {
                str(name): round(float(n)) if not isinstance(n, int) else n
                for name, n in self.counts.items()
            },
            "notes": _plain(self.notes),
        }

    def shares(self, count: int) -> list[dict[str, Any]]:
        """The reading for each of the cases that `sample_batch` has made together."""
        whole = self.read()
        each = {k: v for k, v in whole["notes"].items() if isinstance(v, list) and len(v) == count}
        return [
            {key: whole[key] / count for key in ("seconds", "compile")}
            | {"counts": {} if case else whole["counts"]}
            | {"notes": whole["notes"] | {name: note[case] for name, note in each.items()}}
            for case in range(count)
        ]

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Book the time inside as `compile`: kernels built, libraries imported, FLOPs counted."""
        started = self._now()
        yield
        self._warm_up += self._now() - started

    def _now(self) -> float:
        self._synchronize()
        return time.perf_counter()


def total(readings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The time and counts of several readings together."""
    counts = sum((Counter(reading["counts"]) for reading in readings), Counter())
    times = {key: sum(reading[key] for reading in readings) for key in ("seconds", "compile")}
    return {**times, "counts": dict(counts)}


def _plain(note: Any) -> Any:
    """As JSON holds it: arrays and tensors as lists, NaN as null, and anything else as text."""
    note = note.tolist() if hasattr(note, "tolist") else note
    if isinstance(note, Mapping):
        return {str(key): _plain(value) for key, value in note.items()}
    if isinstance(note, list | tuple):
        return [_plain(value) for value in note]
    if isinstance(note, float):
        return note if math.isfinite(note) else None
    return note if note is None or isinstance(note, int | str) else str(note)
