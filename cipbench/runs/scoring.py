"""The score phase."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench.interfaces.meter import Meter
from cipbench.progress import progress
from cipbench.runs.data import read_pairs
from cipbench.runs.draws import read_case
from cipbench.scores.case import score_case
from cipbench.scores.summary import summarise
from cipbench.seeds import stream
from cipbench.store.files import digest
from cipbench.store.source import core_digest

if TYPE_CHECKING:
    from cipbench.runs.plan import Task
    from cipbench.store.entries import Entries, Entry


def score(
    entries: Entries,
    task: Task,
    cases: Entry,
    reference: Entry | None,
    draws_digest: str,
    draws_of: Callable[[int], np.ndarray | None],
) -> Entry:
    """Score one case at a time, so that memory does not grow with the cases."""

    def build(folder: Path) -> dict[str, Any]:
        pairs, meter, values = read_pairs(cases), Meter(), []
        with progress("Scoring") as show:
            for index, (x, y) in enumerate(zip(pairs.x, pairs.y, strict=True)):
                draws, exact = draws_of(index), read_case(reference, index)
                rng = stream("ties", index)
                values.append(
                    {} if draws is None else score_case(task.problem, draws, x, y, exact, rng)
                )
                show((index + 1) / len(pairs.x))
        return {**summarise(values), **meter.read()}

    inputs = (
        cases.folder.name,
        reference and reference.digest,
        draws_digest,
        sorted(task.problem.offers()),
    )
    return entries.obtain("scores", digest(*inputs, core_digest("runs.scoring")), build)
