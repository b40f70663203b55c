"""The train phase: a method's fit, and any that it builds on."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cipbench.interfaces.view import TrainingData
from cipbench.machine import Machine, versions
from cipbench.runs.data import data_key, read_pairs, simulate
from cipbench.seeds import stream
from cipbench.store.checkpoint import Checkpoint
from cipbench.store.entries import SCRATCH, Entries, Entry
from cipbench.store.files import digest
from cipbench.store.source import core_digest

if TYPE_CHECKING:
    from cipbench.interfaces.meter import Meter
    from cipbench.interfaces.method import Method
    from cipbench.runs.plan import Cell


def fit(entries: Entries, cell: Cell, machine: Machine, planned_draws: int = 0) -> Entry:
    """The fit made on this machine. Its time and counts include its base's."""
    base = cell.base and fit(entries, cell.base, machine)

    def build(folder: Path) -> dict[str, Any]:
        data = simulate(entries, cell.task, "train")
        pairs, meter = read_pairs(data), machine.meter()
        method = cell.create(
            meter,
            device=machine.device,
            base=load(cell.base, base.folder, machine, meter) if cell.base and base else None,
            checkpoint=Checkpoint(folder / SCRATCH, meter),
            planned_draws=planned_draws,
        )
        meter.reset()
        method.fit(TrainingData(pairs, meter), stream("fit", cell.method.name, cell.seed))
        reading = meter.read()
        method.save(folder)
        return {
            **total([reading, base.info] if base else [reading]),
            "notes": (base.info["notes"] if base else {}) | reading["notes"],
            "simulate": data.info["seconds"],
            "peak_memory": machine.peak_memory(),
        }

    here = digest(asdict(machine), versions(), base and base.digest)
    return entries.obtain("fits", f"{_portable_key(cell)}-{here}", build)


def any_fit(entries: Entries, cell: Cell, machine: Machine, planned_draws: int = 0) -> Entry:
    """The newest stored fit from any machine, or else a new one."""
    return entries.find("fits", _portable_key(cell)) or fit(entries, cell, machine, planned_draws)


def load(cell: Cell, folder: Path, machine: Machine, meter: Meter) -> Method:
    method = cell.create(meter, device=machine.device)
    with meter.warming_up():
        method.load(folder)
    return method


def total(readings: list[dict[str, Any]]) -> dict[str, Any]:
    """The time and counts of several meter readings together."""
    counts = sum((Counter(reading["counts"]) for reading in readings), Counter())
    times = {key: sum(reading[key] for reading in readings) for key in ("seconds", "compile")}
    return {**times, "counts": dict(counts)}


def _portable_key(cell: Cell) -> str:
    return digest(
        data_key(cell.task, "train"),
        cell.source,
        core_digest("runs.fits"),
        cell.fit_options.model_dump(mode="json"),
        cell.seed,
        cell.base and _portable_key(cell.base),
    )
