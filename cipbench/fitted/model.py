"""A fitted method, with what a user needs in order to trust its draws."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cipbench.fitted.familiarity import Familiarity
from cipbench.runs.data import data_key, read_pairs, simulate
from cipbench.runs.draws import draw_case
from cipbench.runs.fits import any_fit, load
from cipbench.runs.runner import run_phases
from cipbench.store.source import core_digest
from cipbench.support.files import digest, read_arrays, write_arrays

if TYPE_CHECKING:
    from cipbench.runs.machine import Machine
    from cipbench.runs.plan import Cell
    from cipbench.store.entries import Entries, Entry

FAMILIARITY = "familiarity.npz"
SIZES = ((64, 64), (32, 16), (16, 8))  # cases and draws: the first that a calibration can afford
PROBES = 4  # cases, and draws of each, that are searched for copies of private pairs
SECONDS = 60.0  # that it may take, or a quarter of the fit's


@dataclass(frozen=True)
class Fitted:
    cell: Cell
    fit: Entry
    """The folder that the method loads, and what the runner noted of the fit."""
    familiarity: Familiarity
    calibration: dict[str, Any] | None
    """Scores and checks on validation cases; None for a method that learns nothing, or that
    is too slow to sample."""
    other_calibration: dict[str, Any] | None = None
    """One that was measured with other code or sampling options, and need not hold for these."""


def fitted(entries: Entries, cell: Cell, machine: Machine, planned_draws: int = 0) -> Fitted:
    fit = any_fit(entries, cell, machine, planned_draws)

    def build(folder: Path) -> dict[str, Any]:
        data = simulate(entries, cell.task, "train")
        judge = Familiarity.fit(read_pairs(data).y, cell.task.problem.private)
        write_arrays(folder / FAMILIARITY, vars(judge))
        return {"reads": data.reads}

    key = digest(data_key(cell.task, "train"), core_digest("fitted.familiarity"))
    familiarity = read_familiarity(entries.obtain("familiarity", key, build).folder)
    calibration = _calibration(entries, cell, fit, machine) if cell.learns else None
    return Fitted(cell, fit, familiarity, calibration)


def require_shareable(entries: Entries, model: Fitted, machine: Machine) -> None:
    """Refuse a fit that would take private training pairs out of the store."""
    cell, problem = model.cell, model.cell.task.problem
    if not problem.private:
        return

    import torch

    from cipbench.fitted.privacy import require_no_copies, require_no_pictures

    pairs, new = (read_pairs(simulate(entries, cell.task, s)) for s in ("train", "validation"))
    with cell.running():
        pictures = [pairs.x, pairs.y]
        if "features" in problem.offers():
            pictures += list(problem.features(torch.from_numpy(pairs.y)).numpy().swapaxes(0, 1))
        fit: Entry | None = model.fit
        while fit:
            require_no_pictures(cell.label, fit.folder, pictures)
            fit = fit.base
        if cell.learns:
            method, cases = load(cell, model.fit, machine, machine.meter()), new.y[:PROBES]
            draws = (draw_case(method, y, PROBES, cell.seed, i) for i, y in enumerate(cases))
            require_no_copies(cell.label, draws, new.x[: PROBES**2], pairs.x)


def read_familiarity(folder: Path) -> Familiarity:
    return Familiarity(**read_arrays(folder / FAMILIARITY))


def _calibration(
    entries: Entries, cell: Cell, fit: Entry, machine: Machine
) -> dict[str, Any] | None:
    options = cell.task.problem.options

    def build(folder: Path) -> dict[str, Any]:
        y, meter = read_pairs(simulate(entries, cell.task, "validation")).y[0], machine.meter()
        with cell.running():
            method = load(cell, fit, machine, meter)
            meter.reset()
            draw_case(method, y, 2, cell.seed, 0)
        affordable = max(SECONDS, fit.info["seconds"] / 4) / (meter.read()["seconds"] / 2)
        for most_cases, most_draws in SIZES:
            sizes = {
                "cases": min(options.cases, most_cases),
                "draws": min(options.draws, most_draws),
            }
            if sizes["cases"] * sizes["draws"] <= affordable:
                small = replace(cell, task=cell.task.resized(sizes))
                calibration = sizes | _scored(entries, small, fit, machine)
                return {"calibration": calibration, "reads": entries.reads()}
        return {"calibration": None}

    settings = cell.keyed("sample").values, options.cases, options.draws
    key = digest(
        fit.folder.name, fit.digest, settings, cell.task.source.digest, core_digest("fitted.model")
    )
    return entries.obtain("calibrations", key, build, cell.files).info["calibration"]


def _scored(entries: Entries, cell: Cell, fit: Entry, machine: Machine) -> dict[str, Any]:
    phases = run_phases(entries, cell, "validation", machine, {"train": fit}, with_reference=False)
    scores = phases["score"].info
    metrics = {name: value for name, value in scores["metrics"].items() if value is not None}
    return {"metrics": metrics, "checks": scores["checks"]}
