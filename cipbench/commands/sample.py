from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from cipbench.commands.outputs import inputs_of, require_apart, require_writable, stored_in
from cipbench.fitted.verdict import calibration_text, convergence_text, familiarity_text
from cipbench.formats.given import Source, read_measurements
from cipbench.formats.numpy_files import mapped, npy_writer
from cipbench.formats.reading import EXTENSIONS
from cipbench.formats.writing import NAMED, is_table, require_format, write_named
from cipbench.registry import MethodLike, ProblemLike
from cipbench.runs import room
from cipbench.runs.plan import Settings, plan_cells, plan_task
from cipbench.store.entries import Entries
from cipbench.store.inputs import reading
from cipbench.support.defaults import PRESET, STORE
from cipbench.support.errors import InputError, RunError, located
from cipbench.support.files import replacing, unfinished, write_json
from cipbench.support.progress import progress, say

MAX_DRAWS = 10**6


def sample(
    problem: ProblemLike | None = None,
    method: MethodLike | None = None,
    measurements: Source | None = None,
    draws: int = 512,
    *,
    model: str | Path | None = None,
    output: str | Path | None = None,
    report: dict[str, Any] | None = None,
    case_axis: str = "auto",
    preset: str = PRESET,
    seed: int = 0,
    settings: Settings | None = None,
    device: str = "auto",
    store: str | Path = STORE,
) -> np.ndarray:
    """Posterior draws (case, draw, *x) for your own measurements, from a `model` folder or
    from the stored fit of a method on a problem, fitting first if need be.

    `measurements` is an array or a file, of shape (case, *y) or (*y), or (*y, case) where
    `case_axis` is `last` or the shape shows it. With `output` the draws go to that file, with their
    maps and report beside it, and the result is mapped from disk.
    A dictionary passed as `report` is filled with the report.
    """
    if measurements is None:
        raise InputError("Give the measurements to draw for.")
    if not 1 <= draws <= MAX_DRAWS:
        raise InputError(f"The number of draws must be from 1 to {MAX_DRAWS}, not {draws}.")
    if model is not None and problem is None and method is None:
        from cipbench.fitted.folder import read_model

        fit = read_model(Path(model), settings or {})
        cell = fit.cell
    elif model is None and problem is not None and method is not None:
        task = plan_task(problem, preset, settings or {})
        [cell] = plan_cells(task, [method], seed, settings or {})
    else:
        raise InputError("Give either --model, or both --problem and --method.")
    known, shape = cell.task.problem, cell.task.problem.x.shape
    cases = read_measurements(measurements, known.y_shape, known.y_name, case_axis)
    paths = {} if output is None else _companions(Path(output).absolute())
    for path in paths.values():
        require_writable(path, measurements, model, *inputs_of(cell.task, cell), *stored_in(store))
    what, each = f"{len(cases)} x {draws} draws", room.draw_bytes(cell.task.problem, draws)
    if paths:
        require_format(paths["draws"], shape, kinds=EXTENSIONS)
        copies = 1 if _is_npy(paths["draws"]) else 5 if is_table(paths["draws"]) else 2
        room.require_disk(what, copies * len(cases) * each, paths["draws"], "Ask for fewer draws.")
        room.require_memory(f"{draws} draws of a case", 3 * each, "Ask for fewer draws.")
    else:
        room.require_memory(what, (len(cases) + 1) * each, "Ask for fewer, or name an `output`.")

    # Imported only now, so that bad input is answered without waiting for torch.
    from cipbench.fitted.model import fitted
    from cipbench.runs.draws import batches_of, draw_cases
    from cipbench.runs.fits import load
    from cipbench.runs.machine import Machine

    machine, entries = Machine.detect(device), Entries(Path(store))
    if model is None:
        fit = fitted(entries, cell, machine, len(cases) * draws)
    faults = [fit.familiarity.faults(y) for y in cases]
    report = {} if report is None else report
    report |= {
        "calibration": fit.calibration,
        "other_calibration": fit.other_calibration,
        "familiar": [not found for found in faults],
        "faults": faults,
        "converged": [],
    }

    def each_case() -> Generator[np.ndarray]:
        say(calibration_text(fit.calibration, outdated=bool(fit.other_calibration)))
        say(familiarity_text(faults))
        meter = machine.meter()
        with cell.running(), reading({}) as reads, progress(f"Sampling with {cell.label}") as show:
            try:
                sampler = load(cell, fit.fit, machine, meter)
            except (RuntimeError, KeyError, ValueError) as error:
                cause = located(error)
                raise RunError(f"'{cell.label}' cannot load {fit.fit.folder}: {cause}") from error
            for group in batches_of(sampler, len(cases), draws):
                pieces = draw_cases(sampler, cases, group, draws, seed)
                for index, (arrays, cost) in zip(group, pieces, strict=True):
                    if not arrays:
                        raise InputError(f"Case {index} has no reference posterior.")
                    report["converged"].append(cost["notes"].get("converged"))
                    yield arrays["draws"]
                show(group.stop / len(cases))
        for path in paths.values():
            require_apart(path, [*entries.reads(), *fit.fit.reads, *reads])
        if False in report["converged"]:
            say(convergence_text(report["converged"]))

    if not paths:
        result = np.empty((len(cases), draws, *shape), np.float32)
        with closing(each_case()) as drawing:
            for index, drawn in enumerate(drawing):
                result[index] = drawn
        return result
    with closing(each_case()) as drawing:
        result = _write(paths, (len(cases), draws, *shape), drawing)
    write_json(paths["report"], report)
    return result


def _write(
    paths: dict[str, Path], shape: tuple[int, ...], cases: Iterator[np.ndarray]
) -> np.ndarray:
    """Case by case as `.npy`, from which any other format is made."""
    with unfinished(paths["draws"].parent) as place:
        with ExitStack() as files:
            shapes = {"draws": shape} | dict.fromkeys(("mean", "std"), (shape[0], *shape[2:]))
            write = {
                name: files.enter_context(npy_writer(place / name, own))
                for name, own in shapes.items()
            }
            for drawn in cases:
                write["draws"](drawn)
                write["mean"](drawn.mean(0, float))
                write["std"](drawn.std(0, float, ddof=1) if shape[1] > 1 else drawn[0] * np.nan)
        result = mapped(place / "draws")
        for name in shapes:
            if _is_npy(paths[name]):
                with replacing(paths[name]) as new:
                    (place / name).rename(new)
            elif is_table(paths[name]):
                values = mapped(place / name)
                numbers = np.arange(shape[0]).repeat(values[0].size // shape[2])
                write_named(paths[name], {"case": numbers, "x": values.reshape(-1, shape[2])})
            else:
                write_named(paths[name], {name: mapped(place / name)})
    return mapped(paths["draws"]) if _is_npy(paths["draws"]) else result


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() not in NAMED


def _companions(output: Path) -> dict[str, Path]:
    """The files that `sample` writes, by what they hold."""
    kind = output.suffix or ".npy"
    ends = {"mean": f".mean{kind}", "std": f".std{kind}", "report": ".report.json"}
    return {"draws": output} | {what: output.with_suffix(end) for what, end in ends.items()}
