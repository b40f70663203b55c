from pathlib import Path
from typing import Any

from cipbench.commands.outputs import inputs_of, require_apart, require_writable
from cipbench.registry import MethodLike, ProblemLike
from cipbench.runs.plan import Settings, plan_cells, plan_task
from cipbench.store.entries import MANIFEST, Entries
from cipbench.support.defaults import PRESET, STORE
from cipbench.support.files import sweep


def fit(
    problem: ProblemLike,
    method: MethodLike,
    output: str | Path,
    *,
    preset: str = PRESET,
    seed: int = 0,
    settings: Settings | None = None,
    device: str = "auto",
    store: str | Path = STORE,
) -> dict[str, Any] | None:
    """Write a fit as a folder for `sample(model=...)`, and return its held-out calibration."""
    [cell] = plan_cells(plan_task(problem, preset, settings or {}), [method], seed, settings or {})

    from cipbench.fitted.folder import require_replaceable, write_model
    from cipbench.fitted.model import fitted, require_shareable
    from cipbench.runs.machine import Machine

    require_replaceable(Path(output))
    require_apart(Path(output), inputs_of(cell.task, cell))
    require_writable(Path(output, MANIFEST))
    sweep(Path(output).resolve().parent)
    entries, machine = Entries(Path(store)), Machine.detect(device)
    model = fitted(entries, cell, machine)
    require_shareable(entries, model, machine)
    require_apart(Path(output), entries.reads())
    write_model(Path(output), model)
    return model.calibration
