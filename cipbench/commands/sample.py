from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cipbench.arrays import open_array, read_measurements, require_writable, write_in_pieces
from cipbench.commands.defaults import PRESET, STORE
from cipbench.errors import InputError
from cipbench.interfaces.method import Method, NoDraws
from cipbench.interfaces.problem import Problem
from cipbench.progress import progress
from cipbench.runs.plan import Settings, plan_cells, plan_task
from cipbench.store.entries import Entries

MAX_DRAWS = 10**6


def sample(
    problem: str | type[Problem],
    method: str | type[Method],
    measurements: ArrayLike | Path,
    draws: int,
    *,
    output: str | Path | None = None,
    preset: str = PRESET,
    seed: int = 0,
    settings: Settings | None = None,
    device: str = "auto",
    store: str | Path = STORE,
) -> np.ndarray:
    """Posterior draws (case, draw, *x) for your own measurements, fitting first if need be.

    `measurements` is an array or a `.npy` file, of shape (case, *y) or (*y). With `output`
    the draws go to that file case by case, and the result is a read-only map of it.
    """
    task = plan_task(problem, preset, settings or {})
    [cell] = plan_cells(task, [method], seed, settings or {})
    if not 1 <= draws <= MAX_DRAWS:
        raise InputError(f"The number of draws must be from 1 to {MAX_DRAWS}, not {draws}.")
    cases = read_measurements(measurements, task.problem.y_shape)
    path = None if output is None else Path(output)
    if path:
        require_writable(path)
        if isinstance(measurements, str | Path) and path.exists() and path.samefile(measurements):
            raise InputError(f"The output {path} would overwrite the measurements.")

    # Imported only now, so that bad input is answered without waiting for torch.
    from cipbench.machine import Machine
    from cipbench.runs.draws import draw_case
    from cipbench.runs.fits import any_fit, load

    machine = Machine.detect(device)
    fit = any_fit(Entries(Path(store)), cell, machine, len(cases) * draws)
    sampler = load(cell, fit.folder, machine, machine.meter())

    def each_case() -> Iterator[np.ndarray]:
        with progress(f"Sampling with {cell.label}") as show:
            for index, y in enumerate(cases):
                try:
                    yield draw_case(sampler, y, draws, seed, index)
                except NoDraws:
                    raise InputError(f"Case {index} has no reference posterior.") from None
                show((index + 1) / len(cases))

    shape = (draws, *task.problem.x.shape)
    if path is None:
        return np.fromiter(each_case(), np.dtype((np.float32, shape)))
    write_in_pieces(path, (len(cases), *shape), each_case())
    return open_array(path)
