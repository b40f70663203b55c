"""The train phase: a method's fit, and any that it builds on."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from cipbench.interfaces.meter import Meter, total
from cipbench.machine import Machine, versions
from cipbench.runs import training
from cipbench.runs.data import data_key, read_pairs, simulate
from cipbench.store.checkpoint import Checkpoint
from cipbench.store.entries import SCRATCH, Entries, Entry
from cipbench.store.files import digest
from cipbench.store.source import core_digest

if TYPE_CHECKING:
    from cipbench.interfaces.method import Method
    from cipbench.runs.plan import Cell


def fit(entries: Entries, cell: Cell, machine: Machine, planned_draws: int = 0) -> Entry:
    """The fit made on this machine. Its time and counts include its base's."""
    base = cell.base and fit(entries, cell.base, machine)

    def build(folder: Path) -> dict[str, Any]:
        data = simulate(entries, cell.task, "train")
        pairs, meter = read_pairs(data), machine.meter()
        with cell.running():
            context = {
                "device": machine.device,
                "base": load(cell.base, base, machine, meter) if cell.base and base else None,
                "checkpoint": Checkpoint(folder / SCRATCH, meter),
                "planned_draws": planned_draws,
            }
            meter.reset()
            own = training.train(cell, pairs, folder, meter, **context).info
            threads = torch.get_num_threads()
        inherited = base.info if base else total([]) | {"notes": {}, "random": False}
        return {
            **own,
            **total([own, inherited]),
            "notes": inherited["notes"] | own["notes"],
            "random": inherited["random"] or own["random"],
            "sampling": cell.keyed("sample").values,
            "simulate": data.info["seconds"],
            "training": data.info["fingerprint"],
            "reads": data.reads | (base.reads if base else {}),
            "threads": threads,
            "peak_memory": machine.peak_memory(),
        }

    key = f"{_portable_key(cell)}-{digest(asdict(machine), versions(), base and base.digest)}"
    shared = entries.obtain("fits", key, build, cell.files)
    if serves(shared.info, cell, machine):
        return shared
    return entries.obtain("fits", f"{key}-{digest(cell.keyed('sample').values)}", build, cell.files)


def serves(info: dict[str, Any], cell: Cell, machine: Machine) -> bool:
    """Whether a fit is the one that this cell's sampling options would give. It is, unless `fit`
    read them, or read something that `__init__` made from them."""
    if not info["given"] or info["sampling"] == cell.keyed("sample").values:
        return True
    if "sample_options" in info["given"]:
        return False
    with cell.running():
        start = training.starting_point(cell.create(Meter(), device=machine.device))
    return bool(info["given"].items() <= start.items())


def any_fit(entries: Entries, cell: Cell, machine: Machine, planned_draws: int = 0) -> Entry:
    """The newest stored fit from any machine, or else a new one."""
    stored = (
        one for one in entries.find("fits", _portable_key(cell)) if serves(one.info, cell, machine)
    )
    return next(stored, None) or fit(entries, cell, machine, planned_draws)


def load(cell: Cell, fit: Entry, machine: Machine, meter: Meter) -> Method:
    return training.load(cell, fit.folder, fit.info["lost"], meter, machine.device)


def _portable_key(cell: Cell) -> str:
    return digest(
        data_key(cell.task, "train"),
        cell.source.digest,
        core_digest("runs.fits"),
        cell.keyed("fit").values,
        cell.seed,
        cell.base and (_portable_key(cell.base), cell.base.keyed("sample").values),
    )
