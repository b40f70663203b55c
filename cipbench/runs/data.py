"""The simulate phase: pairs for each split."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench.interfaces.meter import Meter
from cipbench.interfaces.noise_scale import own_option, unscaled
from cipbench.interfaces.problem import Cases, Pairs, Problem, ProblemOptions
from cipbench.runs import room
from cipbench.runs.plugins import seeded
from cipbench.store import objects
from cipbench.store.source import core_digest
from cipbench.support.arrays import real
from cipbench.support.errors import RunError
from cipbench.support.files import Arrays, digest, read_arrays, write_arrays
from cipbench.support.progress import progress
from cipbench.support.seeds import stream

if TYPE_CHECKING:
    from cipbench.runs.plan import Task
    from cipbench.store.entries import Entries, Entry

BATCH_VALUES = 2**20
PAIRS = "pairs.npz"
SIZES = ProblemOptions.model_fields


def simulator_key(task: Task) -> str:
    # The number of cases or draws changes no pair, unless the problem's own code reads it.
    read = task.simulator.names | {name for name in SIZES if own_option(task.problem.options, name)}
    own = {k: v for k, v in task.keyed.values.items() if k not in SIZES or k in read}
    return digest(task.simulator.digest, own)


def data_key(task: Task, split: str) -> str:
    sizes = _count(task.problem, split), unscaled(_source_of(task, split))[1]
    return digest(simulator_key(task), core_digest("runs.data"), split, sizes)


def simulate(entries: Entries, task: Task, split: str) -> Entry:
    def build(folder: Path) -> dict[str, Any]:
        count, meter = _count(task.problem, split), Meter()
        require_room_for_pairs(task.problem, count, entries.root)
        with task.running():
            arrays = simulate_arrays(_source_of(task, split), split)
        reading = meter.read()
        write_arrays(folder / PAIRS, arrays)
        # Rounding could hide one mended row of a user's file, whose values need none.
        exact = split == "train" and bool(task.keyed.files or task.problem.files())
        named = objects.fingerprint(arrays) if exact else fingerprint(arrays["x"], arrays["y"])
        return {**reading, "fingerprint": named}

    return entries.obtain("data", data_key(task, split), build, task.simulator_files)


def require_room_for_pairs(problem: Problem, count: int, store: Path | None = None) -> None:
    need = f"{count} pairs of '{problem.name}'", room.pair_bytes(problem, count)
    room.require_memory(*need, "Ask for fewer.")
    if store:
        room.require_disk(*need, store, "Ask for fewer, or name a --store on another disk.")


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


def _source_of(task: Task, split: str) -> Problem:
    return task.problem if split == "train" else task.scored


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
            with seeded(type(problem), "cases", split, start):
                pairs = problem.simulate(Cases(split, indices))
            for name, batch in vars(pairs).items():
                if batch is None:
                    continue
                batch = real(batch, f"'{problem.name}' simulated {name}")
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
