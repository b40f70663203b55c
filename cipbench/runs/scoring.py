"""The score phase."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench.interfaces.meter import Meter
from cipbench.interfaces.read_only import read_only
from cipbench.interfaces.score import Case, Reference, Score
from cipbench.registry import registry
from cipbench.runs.cases import read_case
from cipbench.runs.data import read_pairs
from cipbench.runs.plugins import running, seeded
from cipbench.scores.built_in import BUILT_IN, ProblemsOwn
from cipbench.scores.summary import Values, reduced, summarise, values_of
from cipbench.store.origins import is_built_in
from cipbench.store.source import Source, core_digest, plugin_source
from cipbench.support.errors import located
from cipbench.support.files import digest
from cipbench.support.process import isolated
from cipbench.support.progress import progress, say
from cipbench.support.seeds import stream

if TYPE_CHECKING:
    from cipbench.runs.plan import Task
    from cipbench.store.entries import Entries, Entry

COPIED = ("draws", "x", "y", "reference", "annotations", "rng", "scale")


def score(
    entries: Entries,
    task: Task,
    cases: Entry,
    reference: Entry | None,
    draws_digest: str,
    drawn: Callable[[], Iterable[np.ndarray | None]],
    device: str = "cpu",
) -> Entry:
    """Score one case at a time, so that memory does not grow with the cases."""
    problem, offers = task.scored, task.scored.offers()
    extras = [cls for cls in registry().scores.values() if cls.needs <= offers]
    sources = {cls.name: _source(cls) for cls in extras}
    own = [cls for cls in problem.own_scores if cls.needs <= offers]

    def each_case() -> Iterator[Case | None]:
        pairs = read_pairs(cases)
        scale = pairs.x.std(0, float) * (pairs.x != pairs.x[0]).any(0)
        for i, draws in zip(range(len(pairs.x)), drawn(), strict=True):
            stored = read_case(reference, i)
            exact = Reference(stored["draws"], stored["mean"], stored["std"]) if stored else None
            known = None if pairs.annotations is None else pairs.annotations[i]
            seen = (
                pairs.x[i],
                pairs.y[i],
                exact,
                known,
                stream("ties", i),
                scale if scale.any() else None,
                device,
            )
            yield None if draws is None else Case(problem, draws, *seen)

    def build(folder: Path) -> dict[str, Any]:
        meter, metrics = Meter(), dict[str, float]()
        # Where two give the same name, the later one stands.
        columns = [_Column(cls, cls in extras) for cls in (*extras, ProblemsOwn, *own, *BUILT_IN)]
        with running(type(problem), *extras), progress("Scoring") as show:
            for index, case in enumerate(each_case()):
                with seeded(type(problem), "score", index):
                    for column in columns:
                        column.add(index, case)
                show((index + 1) / problem.options.cases)
            for column in columns:
                metrics |= column.reduce()
        sound = (column.values for column in columns if column.failed_at is None)
        merged = [
            {k: v for part in parts for k, v in part.items()} for parts in zip(*sound, strict=True)
        ]
        return {
            **summarise(merged, metrics),
            **meter.read(),
            "broken": {c.cls.name: c.failed_at for c in columns if c.failed_at is not None},
            "sources": {
                name: sources[c.cls.name].digest
                for c in columns[: len(extras)]
                for name in (c.cls.name, *c.names)
            },
        }

    def still_broken(entry: Entry) -> bool:
        """A failure is never taken from the store: each is tried again, on the case it came at."""
        for cls in (cls for cls in extras if cls.name in entry.info["broken"]):
            column, index = _Column(cls, True), entry.info["broken"][cls.name]
            with running(type(problem), cls):
                column.add(index, next(islice(each_case(), index, None)))
            if column.failed_at is None:
                return False
        return True

    inputs = cases.name, reference and reference.digest, draws_digest, sorted(offers)
    code = (
        task.source.digest,
        {k: v.digest for k, v in sources.items()},
        core_digest("runs.scoring"),
    )
    files = dict(task.files)
    for source in sources.values():
        files |= source.files
    return entries.obtain("scores", digest(inputs, code), build, files, still_broken)


def _source(cls: type[Score]) -> Source:
    declared: list[str] = []
    with suppress(Exception), running(cls):  # it will fail again, and be reported
        declared = cls().files()
    return plugin_source(cls, declared)


class _Column:
    """One score's values so far. A user's gets copies, so that it can spoil no other. One that is
    `optional` is reported and left out if it breaks: a mean over some cases would mislead."""

    def __init__(self, cls: type[Score], optional: bool) -> None:
        self.cls, self._optional = cls, optional
        self.values: list[dict[str, float]] = []
        self.names: list[str] = []
        self.failed_at: int | None = None
        self._made: tuple[Score, Any] | None = None

    def add(self, index: int, case: Case | None) -> None:
        self.values.append({})
        if case is None or self.failed_at is not None:
            return
        with self._guarded(index):
            self._made = self._made or (self.cls(), read_only(case.problem))
            if not is_built_in(self.cls):
                copies = {k: deepcopy(getattr(case, k)) for k in COPIED}
                case = replace(case, problem=self._made[1], **copies)
            self.values[-1] = values_of(self._made[0], case)

    def reduce(self) -> Values:
        if self._made and self.failed_at is None:
            with self._guarded(0):
                self.names = list(metrics := reduced(self._made[0], self.values))
                return metrics
        return {}

    @contextmanager
    def _guarded(self, index: int) -> Iterator[None]:
        if not self._optional:
            yield
            return
        registry().prefer(self.cls)
        try:
            with isolated(self.cls.torch_settings), seeded(self.cls, "score", index):
                yield
        except (Exception, SystemExit) as error:
            say(f"The score '{self.cls.name}' failed, and is left out: {located(error)}")
            self.failed_at = index
