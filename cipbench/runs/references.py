"""The reference phase."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench.interfaces.meter import Meter
from cipbench.runs.cases import Piece, for_each_case
from cipbench.runs.data import read_pairs
from cipbench.runs.plugins import seeded
from cipbench.store.source import core_digest
from cipbench.support.arrays import real
from cipbench.support.files import digest
from cipbench.support.seeds import stream

if TYPE_CHECKING:
    from cipbench.runs.plan import Task
    from cipbench.store.entries import Entries, Entry


def reference(entries: Entries, task: Task, cases: Entry) -> Entry | None:
    """Each case's reference moments, and the draws that rows are scored against."""
    problem, count, meter = task.scored, task.problem.options.reference_draws, Meter()
    if "reference" not in problem.offers():
        return None

    def one(index: int, y: np.ndarray) -> Piece:
        meter.reset()
        with seeded(type(problem), "reference", index):
            if (posterior := problem.reference(y)) is None:
                return {}, meter.read()
            made = *posterior.moments(), posterior.yardstick(count, stream("reference", index))
        mean, std, draws = (real(part, f"'{problem.name}' gave a reference") for part in made)
        return {"draws": draws.astype(np.float32), "mean": mean, "std": std}, meter.read()

    def build(folder: Path) -> dict[str, Any]:
        y, title = read_pairs(cases).y, f"Reference for {problem.name}"
        groups = [range(index, index + 1) for index in range(len(y))]
        with task.running():
            return for_each_case(title, folder, groups, Meter(), lambda g: [one(g[0], y[g[0]])])

    code = task.reference.digest, core_digest("runs.references")
    key = digest(cases.name, cases.info["fingerprint"], code, count)
    return entries.obtain("references", key, build, {**task.reference.files, **task.keyed.files})
