"""The score phase."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench.arrays import real
from cipbench.errors import located
from cipbench.interfaces.meter import Meter
from cipbench.interfaces.read_only import read_only
from cipbench.process import isolated
from cipbench.progress import progress, say
from cipbench.registry import registry
from cipbench.runs.data import read_pairs
from cipbench.runs.draws import read_case
from cipbench.runs.plugins import running, seeded
from cipbench.scores.case import score_case
from cipbench.scores.summary import summarise
from cipbench.seeds import stream
from cipbench.store.files import digest
from cipbench.store.source import Source, core_digest, plugin_source

if TYPE_CHECKING:
    from cipbench.interfaces.problem import Pairs, Problem
    from cipbench.interfaces.score import Score
    from cipbench.runs.plan import Task
    from cipbench.store.entries import Entries, Entry


def score(
    entries: Entries,
    task: Task,
    cases: Entry,
    reference: Entry | None,
    draws_digest: str,
    drawn: Callable[[], Iterable[np.ndarray | None]],
) -> Entry:
    """Score one case at a time, so that memory does not grow with the cases."""
    problem, offers = task.problem, task.problem.offers()
    extras = {name: cls for name, cls in registry().scores.items() if cls.needs <= offers}
    sources = {name: _source(cls) for name, cls in extras.items()}

    def each_case() -> Iterator[tuple[int, np.ndarray | None, Pairs]]:
        pairs = read_pairs(cases)
        return ((i, draws, pairs) for i, draws in zip(range(len(pairs.x)), drawn(), strict=True))

    def build(folder: Path) -> dict[str, Any]:
        meter, values, plugged = Meter(), [], _PluggedIn(extras, problem)
        with running(type(problem), *extras.values()), progress("Scoring") as show:
            for index, draws, pairs in each_case():
                case: dict[str, float] = {}
                if draws is not None:
                    x, y = pairs.x[index], pairs.y[index]
                    known = () if pairs.annotations is None else (pairs.annotations[index],)
                    exact, rng = read_case(reference, index), stream("ties", index)
                    case = plugged.values(index, draws, x, y)
                    with seeded(type(problem), "score", index):
                        case |= score_case(problem, draws, x, y, exact, rng, *known)
                values.append(case)
                show((index + 1) / len(pairs.x))
        for broken in plugged.broken:  # a mean over the first cases would mislead
            for case in values:
                case.pop(broken, None)
        digests = {name: source.digest for name, source in sources.items()}
        return {**summarise(values), **meter.read(), "broken": plugged.broken, "sources": digests}

    def still_broken(entry: Entry) -> bool:
        """A failure is never taken from the store: each is tried again, on the case it came at."""
        for name, failed_at in entry.info["broken"].items():
            index, draws, pairs = next(islice(each_case(), failed_at, None))
            plugged = _PluggedIn({name: extras[name]}, problem)
            with running(type(problem), extras[name]):
                plugged.values(index, np.asarray(draws), pairs.x[index], pairs.y[index])
            if not plugged.broken:
                return False
        return True

    inputs = (cases.name, reference and reference.digest, draws_digest, sorted(offers))
    key = digest(*inputs, {k: v.digest for k, v in sources.items()}, core_digest("runs.scoring"))
    files = dict(task.files)
    for source in sources.values():
        files |= source.files
    return entries.obtain("scores", key, build, files, still_broken)


def _source(cls: type[Score]) -> Source:
    declared: list[str] = []
    with suppress(Exception), running(cls):  # it will fail again, and be reported
        declared = cls().files()
    return plugin_source(cls, declared)


class _PluggedIn:
    """A score that breaks is reported and dropped. Each gets copies, so it can spoil no other."""

    def __init__(self, classes: dict[str, type[Score]], problem: Problem) -> None:
        self._classes, self._problem = classes, problem
        self._made: dict[str, tuple[Score, Problem]] = {}
        self.broken: dict[str, int] = {}
        """The case at which each failed."""

    def values(self, index: int, *arrays: np.ndarray) -> dict[str, float]:
        """For the draws, x and y of a case."""
        values = {}
        for name, cls in self._classes.items():
            if name in self.broken:
                continue
            registry().prefer(cls)
            try:
                with isolated(cls.torch_settings), seeded(cls, "score", index):
                    if name not in self._made:
                        self._made[name] = cls(), read_only(self._problem)
                    score, problem = self._made[name]
                    draws, x, y = (array.copy() for array in arrays)
                    value = score(draws, x, y, problem)
                    values[name] = float(
                        real(value, "It came back") if np.iscomplexobj(value) else value
                    )
            except (Exception, SystemExit) as error:
                say(f"The score '{name}' failed, and is left out: {located(error)}")
                self.broken[name] = index
        return values
