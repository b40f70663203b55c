"""The simulate phase: pairs for each split."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench.errors import RunError
from cipbench.interfaces.meter import Meter
from cipbench.interfaces.problem import Cases, Pairs, Problem, ProblemOptions
from cipbench.progress import progress
from cipbench.seeds import stream
from cipbench.store.files import Arrays, digest, read_arrays, write_arrays
from cipbench.store.source import core_digest

if TYPE_CHECKING:
    from cipbench.runs.plan import Task
    from cipbench.store.entries import Entries, Entry

BATCH_VALUES = 2**20
PAIRS = "pairs.npz"


def data_key(task: Task, split: str) -> str:
    own = task.problem.recorded_options()
    own = {key: value for key, value in own.items() if key not in ProblemOptions.model_fields}
    return digest(task.source, core_digest("runs.data"), own, split, _count(task.problem, split))


def simulate(entries: Entries, task: Task, split: str) -> Entry:
    def build(folder: Path) -> dict[str, Any]:
        meter = Meter()
        arrays = simulate_arrays(task.problem, split)
        reading = meter.read()
        write_arrays(folder / PAIRS, arrays)
        named = None if split == "train" else fingerprint(arrays["x"], arrays["y"])
        return {**reading, "fingerprint": named}

    return entries.obtain("data", data_key(task, split), build)


def read_pairs(data: Entry) -> Pairs:
    return Pairs(**read_arrays(data.folder / PAIRS))


def fingerprint(x: np.ndarray, y: np.ndarray) -> str:
    """Names a set of cases by a few rounded random projections of their values.

    A solver's last bits differ between processors, and a hash of the bytes would differ too.
    """
    rng, summary = stream("fingerprint"), []
    for values in (x, y):
        weights = rng.standard_normal((3, len(values))), rng.standard_normal((3, values[0].size))
        by_case = np.array([weights[1] @ case.ravel() for case in values])
        summary += [values.shape, *(f"{total:.2e}" for total in np.vecdot(weights[0], by_case.T))]
    return digest(summary)


def _count(problem: Problem, split: str) -> int:
    return int(problem.options.pairs if split == "train" else problem.options.cases)


def simulate_arrays(problem: Problem, split: str, count: int | None = None) -> Arrays:
    """The fields of `Pairs`, checked. By default, as many as the problem's options say."""
    count = count or _count(problem, split)
    size = min(max(BATCH_VALUES // math.prod(problem.x.shape), 1), 4096)
    shapes = {"x": problem.x.shape, "y": problem.y_shape, "y_clean": problem.y_shape}
    arrays: Arrays = {}
    with progress(f"Simulating {count} {split} pairs of {problem.name}") as show:
        for start in range(0, count, size):
            indices = range(start, min(start + size, count))
            for name, batch in vars(problem.simulate(Cases(split, indices))).items():
                if batch is None:
                    continue
                shape = shapes.get(name, batch.shape[1:])
                if name not in arrays:
                    arrays[name] = np.empty((count, *shape), "f8" if name == "latents" else "f4")
                if batch.shape != (len(indices), *shape):
                    raise RunError(
                        f"'{problem.name}' simulated {name} of shape {batch.shape}; "
                        f"it declares {(len(indices), *shape)}."
                    )
                arrays[name][start : indices.stop] = batch
                if not np.isfinite(arrays[name][start : indices.stop]).all():
                    raise RunError(f"'{problem.name}' simulated NaN or infinite {name}.")
            show(indices.stop / count)
    return arrays
