from pathlib import Path
from typing import Any

from cipbench.commands.defaults import PRESET, STORE
from cipbench.commands.outputs import require_writable
from cipbench.registry import MethodLike, ProblemLike
from cipbench.runs.plan import Settings, plan_cells, plan_task
from cipbench.store.entries import Entries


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

    from cipbench.machine import Machine
    from cipbench.models.fitted import fitted
    from cipbench.models.folder import require_replaceable, write_model
    from cipbench.store.entries import MANIFEST

    require_replaceable(Path(output))
    require_writable(Path(output, MANIFEST))
    model = fitted(Entries(Path(store)), cell, Machine.detect(device))
    write_model(Path(output), model)
    return model.calibration
