from pathlib import Path

import numpy as np

from cipbench.commands.outputs import inputs_of, require_apart, require_writable, stored_in
from cipbench.formats.splits import SPLITS
from cipbench.formats.writing import is_table, require_format, write_named
from cipbench.registry import ProblemLike
from cipbench.runs.data import read_pairs, simulate
from cipbench.runs.plan import Settings, plan_task, require_scopes
from cipbench.store.entries import Entries
from cipbench.support.defaults import PRESET, STORE
from cipbench.support.files import Arrays


def export(
    problem: ProblemLike,
    output: str | Path | None = None,
    *,
    preset: str = PRESET,
    settings: Settings | None = None,
    store: str | Path = STORE,
) -> Arrays:
    """The pairs of every split in physical units, also written to `output` in the format
    that its extension names.

    Keys: `x_` and `y_` `train`, `validation` and `test`; `y_test_clean` where the problem
    has it; and the test cases' `fingerprint`.
    """
    require_scopes(settings or {}, ["problem"])
    task, entries = plan_task(problem, preset, settings or {}), Entries(Path(store))
    arrays: Arrays = {}
    if output is not None:
        require_writable(Path(output), *inputs_of(task), *stored_in(store))
        require_format(Path(output), task.problem.x.shape, task.problem.y_shape)
    for split in SPLITS:
        data = simulate(entries, task, split)
        pairs = read_pairs(data)
        arrays |= {f"x_{split}": pairs.x, f"y_{split}": pairs.y}
    if pairs.y_clean is not None:
        arrays["y_test_clean"] = pairs.y_clean
    arrays["fingerprint"] = np.array(data.info["fingerprint"])
    if output is not None:
        require_apart(Path(output), entries.reads())
        write_named(Path(output), _as_rows(arrays) if is_table(Path(output)) else arrays)
    return arrays


def _as_rows(arrays: Arrays) -> Arrays:
    counts = [len(arrays[f"x_{split}"]) for split in SPLITS]
    pairs = {role: np.concatenate([arrays[f"{role}_{s}"] for s in SPLITS]) for role in ("x", "y")}
    return {"split": np.repeat(SPLITS, counts), **pairs}
