"""A fitted method, with what a user needs in order to trust its draws."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cipbench.interfaces.method import Method
from cipbench.models.familiarity import Familiarity
from cipbench.runs.data import data_key, read_pairs, simulate
from cipbench.runs.draws import draw, draw_case, drawn_by
from cipbench.runs.fits import any_fit, load
from cipbench.runs.scoring import score
from cipbench.store.files import digest, read_arrays, write_arrays
from cipbench.store.source import core_digest

if TYPE_CHECKING:
    from cipbench.machine import Machine
    from cipbench.runs.plan import Cell
    from cipbench.store.entries import Entries, Entry

FAMILIARITY = "familiarity.npz"
SIZES = ((64, 64), (32, 16), (16, 8))  # cases and draws: the first that a calibration can afford
SECONDS = 60.0  # that it may take, or a quarter of the fit's


@dataclass(frozen=True)
class Fitted:
    cell: Cell
    fit: Path
    """The folder that the method loads."""
    notes: dict[str, Any]
    familiarity: Familiarity
    calibration: dict[str, Any] | None
    """Scores and checks on validation cases; None for a method that learns nothing, or that
    is too slow to sample."""


def fitted(entries: Entries, cell: Cell, machine: Machine, planned_draws: int = 0) -> Fitted:
    fit = any_fit(entries, cell, machine, planned_draws)

    def build(folder: Path) -> dict[str, Any]:
        y = read_pairs(simulate(entries, cell.task, "train")).y
        write_arrays(folder / FAMILIARITY, vars(Familiarity.fit(y)))
        return {}

    key = digest(data_key(cell.task, "train"), core_digest("models.familiarity"))
    familiarity = read_familiarity(entries.obtain("familiarity", key, build).folder)
    learns = cell.method.fit is not Method.fit
    calibration = _calibration(entries, cell, fit, machine) if learns else None
    return Fitted(cell, fit.folder, fit.info["notes"], familiarity, calibration)


def read_familiarity(folder: Path) -> Familiarity:
    return Familiarity(**read_arrays(folder / FAMILIARITY))


def _calibration(
    entries: Entries, cell: Cell, fit: Entry, machine: Machine
) -> dict[str, Any] | None:
    options = cell.task.problem.options

    def build(folder: Path) -> dict[str, Any]:
        y, meter = read_pairs(simulate(entries, cell.task, "validation")).y[0], machine.meter()
        method = load(cell, fit.folder, machine, meter)
        draw_case(method, y, 2, cell.seed, 0)
        affordable = max(SECONDS, fit.info["seconds"] / 4) / (meter.read()["seconds"] / 2)
        for most_cases, most_draws in SIZES:
            sizes = {
                "cases": min(options.cases, most_cases),
                "draws": min(options.draws, most_draws),
            }
            if sizes["cases"] * sizes["draws"] <= affordable:
                small = replace(cell, task=cell.task.resized(sizes))
                return {"calibration": sizes | _scored(entries, small, fit, machine)}
        return {"calibration": None}

    settings = cell.sample_options.model_dump(mode="json"), options.cases, options.draws
    key = digest(fit.folder.name, fit.digest, settings, core_digest("models.fitted"))
    return entries.obtain("calibrations", key, build).info["calibration"]


def _scored(entries: Entries, cell: Cell, fit: Entry, machine: Machine) -> dict[str, Any]:
    cases = simulate(entries, cell.task, "validation")
    drawn = draw(entries, cell, fit, cases, machine)
    scores = score(entries, cell.task, cases, None, drawn.digest, drawn_by(drawn)).info
    metrics = {name: value for name, value in scores["metrics"].items() if value is not None}
    return {"metrics": metrics, "checks": scores["checks"]}
