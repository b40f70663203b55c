"""The score phase."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench.errors import located
from cipbench.interfaces.meter import Meter
from cipbench.progress import progress, say
from cipbench.registry import registry
from cipbench.runs.data import read_pairs
from cipbench.runs.draws import read_case
from cipbench.scores.case import score_case
from cipbench.scores.summary import summarise
from cipbench.seeds import stream
from cipbench.store.files import digest
from cipbench.store.source import core_digest, plugin_digest

if TYPE_CHECKING:
    from cipbench.interfaces.problem import Problem
    from cipbench.interfaces.score import Score
    from cipbench.runs.plan import Task
    from cipbench.store.entries import Entries, Entry


def score(
    entries: Entries,
    task: Task,
    cases: Entry,
    reference: Entry | None,
    draws_digest: str,
    drawn: Iterable[np.ndarray | None],
) -> Entry:
    """Score one case at a time, so that memory does not grow with the cases."""
    problem, offers = task.problem, task.problem.offers()
    extras = {name: cls() for name, cls in registry().scores.items() if cls.needs <= offers}

    def build(folder: Path) -> dict[str, Any]:
        pairs, meter, values = read_pairs(cases), Meter(), []
        with progress("Scoring") as show:
            for index, (x, y, draws) in enumerate(zip(pairs.x, pairs.y, drawn, strict=True)):
                case: dict[str, float] = {}
                if draws is not None:
                    known = () if pairs.annotations is None else (pairs.annotations[index],)
                    exact, rng = read_case(reference, index), stream("ties", index)
                    case = score_case(problem, draws, x, y, exact, rng, *known)
                    case = _plugged_in(extras, draws, x, y, problem) | case
                values.append(case)
                show((index + 1) / len(pairs.x))
        for broken in sources.keys() - extras.keys():  # a mean over the first cases would mislead
            for case in values:
                case.pop(broken, None)
        return {**summarise(values), **meter.read()}

    inputs = (cases.folder.name, reference and reference.digest, draws_digest, sorted(offers))
    sources = {name: plugin_digest(extra) for name, extra in extras.items()}
    return entries.obtain("scores", digest(*inputs, sources, core_digest("runs.scoring")), build)


def _plugged_in(
    scores: dict[str, Score], draws: np.ndarray, x: np.ndarray, y: np.ndarray, problem: Problem
) -> dict[str, float]:
    """A score that breaks is reported and dropped. Each gets copies, so it can spoil no other."""
    values = {}
    for name, score in list(scores.items()):
        try:
            values[name] = float(score(draws.copy(), x.copy(), y.copy(), problem))
        except Exception as error:
            say(f"The score '{name}' failed, and is left out: {located(error)}")
            del scores[name]
    return values
