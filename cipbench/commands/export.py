from pathlib import Path

import numpy as np

from cipbench.commands.defaults import PRESET, STORE
from cipbench.commands.outputs import inputs_of, require_apart, require_writable, stored_in
from cipbench.registry import ProblemLike
from cipbench.runs.data import read_pairs, simulate
from cipbench.runs.plan import Settings, plan_task, require_scopes
from cipbench.store.entries import Entries
from cipbench.store.files import Arrays, write_arrays


def export(
    problem: ProblemLike,
    output: str | Path | None = None,
    *,
    preset: str = PRESET,
    settings: Settings | None = None,
    store: str | Path = STORE,
) -> Arrays:
    """The pairs of every split in physical units, also written to `output` as `.npz`.

    Keys: `x_` and `y_` `train`, `validation` and `test`; `y_test_clean` where the problem
    has it; and the test cases' `fingerprint`.
    """
    require_scopes(settings or {}, ["problem"])
    task, entries = plan_task(problem, preset, settings or {}), Entries(Path(store))
    arrays: Arrays = {}
    if output is not None:
        require_writable(Path(output), *inputs_of(task), *stored_in(store))
    for split in ("train", "validation", "test"):
        data = simulate(entries, task, split)
        pairs = read_pairs(data)
        arrays |= {f"x_{split}": pairs.x, f"y_{split}": pairs.y}
    if pairs.y_clean is not None:
        arrays["y_test_clean"] = pairs.y_clean
    arrays["fingerprint"] = np.array(data.info["fingerprint"])
    if output is not None:
        require_apart(Path(output), entries.reads())
        write_arrays(Path(output), arrays)
    return arrays
