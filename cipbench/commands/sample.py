from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cipbench.arrays import array_writer, open_array, read_measurements
from cipbench.commands.defaults import PRESET, STORE
from cipbench.commands.outputs import require_writable
from cipbench.errors import InputError, RunError, located
from cipbench.interfaces.method import NoDraws
from cipbench.models.verdict import calibration_text, familiarity_text
from cipbench.progress import progress, say
from cipbench.registry import MethodLike, ProblemLike
from cipbench.runs.plan import Settings, plan_cells, plan_task
from cipbench.store.entries import Entries
from cipbench.store.files import write_json

MAX_DRAWS = 10**6
COMPANIONS = {"mean": ".mean.npy", "std": ".std.npy", "report": ".report.json"}


def sample(
    problem: ProblemLike | None = None,
    method: MethodLike | None = None,
    measurements: ArrayLike | Path | None = None,
    draws: int = 512,
    *,
    model: str | Path | None = None,
    output: str | Path | None = None,
    report: dict[str, Any] | None = None,
    preset: str = PRESET,
    seed: int = 0,
    settings: Settings | None = None,
    device: str = "auto",
    store: str | Path = STORE,
) -> np.ndarray:
    """Posterior draws (case, draw, *x) for your own measurements, from a `model` folder or
    from the stored fit of a method on a problem, fitting first if need be.

    `measurements` is an array or a `.npy` file, of shape (case, *y) or (*y). With `output`
    the draws go to that file case by case, with their maps and report beside it, and the result
    is a read-only map of it. A dictionary passed as `report` is filled with the report.
    """
    if measurements is None:
        raise InputError("Give the measurements to draw for.")
    if not 1 <= draws <= MAX_DRAWS:
        raise InputError(f"The number of draws must be from 1 to {MAX_DRAWS}, not {draws}.")
    if model is not None and problem is None and method is None:
        from cipbench.models.folder import read_model

        fit = read_model(Path(model), settings or {})
        cell = fit.cell
    elif model is None and problem is not None and method is not None:
        task = plan_task(problem, preset, settings or {})
        [cell] = plan_cells(task, [method], seed, settings or {})
    else:
        raise InputError("Give either --model, or both --problem and --method.")
    cases = read_measurements(measurements, cell.task.problem.y_shape)
    paths = {} if output is None else _companions(Path(output))
    for path in paths.values():
        require_writable(path, measurements)

    # Imported only now, so that bad input is answered without waiting for torch.
    from cipbench.machine import Machine
    from cipbench.models.fitted import fitted
    from cipbench.runs.draws import draw_case
    from cipbench.runs.fits import load

    machine = Machine.detect(device)
    if model is None:
        fit = fitted(Entries(Path(store)), cell, machine, len(cases) * draws)
    try:
        sampler = load(cell, fit.fit, machine, machine.meter())
    except (RuntimeError, KeyError, ValueError) as error:
        raise RunError(f"'{cell.label}' cannot load the fit {fit.fit}: {located(error)}") from error
    faults = [fit.familiarity.faults(y) for y in cases]
    report = {} if report is None else report
    report |= {
        "calibration": fit.calibration,
        "familiar": [not found for found in faults],
        "faults": faults,
    }

    def each_case() -> Iterator[np.ndarray]:
        say(f"{calibration_text(fit.calibration)}\n{familiarity_text(faults)}")
        with progress(f"Sampling with {cell.label}") as show:
            for index, y in enumerate(cases):
                try:
                    yield draw_case(sampler, y, draws, seed, index)
                except NoDraws:
                    raise InputError(f"Case {index} has no reference posterior.") from None
                show((index + 1) / len(cases))

    shape = cell.task.problem.x.shape
    if not paths:
        return np.fromiter(each_case(), np.dtype((np.float32, (draws, *shape))))
    with ExitStack() as files:
        write = files.enter_context(array_writer(paths["draws"], (len(cases), draws, *shape)))
        write_mean, write_std = (
            files.enter_context(array_writer(paths[name], (len(cases), *shape)))
            for name in ("mean", "std")
        )
        for drawn in each_case():
            write(drawn)
            write_mean(drawn.mean(0, float))
            write_std(drawn.std(0, float, ddof=1) if draws > 1 else np.full(shape, np.nan))
    write_json(paths["report"], report)
    return open_array(paths["draws"])


def _companions(output: Path) -> dict[str, Path]:
    """The files that `sample` writes, by what they hold."""
    stem = output.name.removesuffix(".npy")
    return {"draws": output} | {
        what: output.parent / (stem + end) for what, end in COMPANIONS.items()
    }
