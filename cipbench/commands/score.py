import math
from functools import partial
from pathlib import Path

from numpy.typing import ArrayLike

from cipbench.commands.defaults import PRESET, STORE
from cipbench.errors import InputError, require_choice
from cipbench.registry import ProblemLike
from cipbench.runs.outside import open_draws
from cipbench.runs.plan import Settings, outside_cell, plan_anchors, plan_task, require_scopes
from cipbench.store.entries import Entries
from cipbench.store.records import Record, write_record


def score(
    problem: ProblemLike,
    name: str,
    draws: ArrayLike | Path,
    *,
    train_seconds: float | None = None,
    sample_seconds: float | None = None,
    preset: str = PRESET,
    seed: int = 0,
    settings: Settings | None = None,
    split: str = "test",
    device: str = "auto",
    store: str | Path = STORE,
) -> list[Record]:
    """Score draws (case, draw, *x) that another program made for the exported cases.

    `draws` is an array, a `.npy` file, or a `.npz` file that may also hold the cases'
    `fingerprint`. The times are shown as self-reported. Returns the one new record.
    """
    require_choice("split", split, ("test", "validation"))
    require_scopes(settings or {}, ["problem"])
    reported = {"train": train_seconds, "sample": sample_seconds}
    if not all(value is None or 0 <= value < math.inf for value in reported.values()):
        raise InputError("A self-reported time is a number of seconds, zero or more.")
    task, given = plan_task(problem, preset, settings or {}), open_draws(draws)
    cases, shape = task.problem.options.cases, task.problem.x.shape
    if given.shape[:1] != (cases,) or given.shape[2:] != shape or given.shape[1] < 2:
        raise InputError(
            f"{given.name}: the shape is {given.shape}; expected (cases, draws, *x) = "
            f"({cases}, draws, {', '.join(map(str, shape))}) with at least 2 draws. "
            "Use the --preset and --set that the cases were exported with."
        )
    cell = outside_cell(task.resized({"draws": given.shape[1]}), name, seed)
    content = given.digest(task.problem.x)

    from cipbench.machine import Machine
    from cipbench.runs import scoring
    from cipbench.runs.data import simulate
    from cipbench.runs.draws import reference
    from cipbench.runs.previews import save_preview
    from cipbench.runs.record import outside_record
    from cipbench.runs.runner import run_cell, training_pairs

    entries, machine = Entries(Path(store)), Machine.detect(device)
    phases = {"simulate": (pairs := simulate(entries, cell.task, split))}
    if given.fingerprint not in (None, pairs.info["fingerprint"]):
        raise InputError(
            f"{given.name} was made for other cases: its fingerprint is {given.fingerprint}, and "
            f"these {split} cases' is {pairs.info['fingerprint']}. Export them again."
        )
    if exact := reference(entries, cell.task, pairs):
        phases["reference"] = exact
    drawn = partial(given.cases, task.problem.x)
    phases["score"] = scoring.score(entries, cell.task, pairs, exact, content, drawn)
    record = outside_record(cell, split, machine, phases, content, reported)
    record["training"] = training_pairs(entries.root, cell)
    write_record(entries.root, record)
    save_preview(entries.root, record, task.problem, phases, next(drawn()))
    for anchor in plan_anchors([cell]):
        run_cell(entries, anchor, split, machine)
    return [record]
