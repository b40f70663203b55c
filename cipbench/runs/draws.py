"""The reference and sample phases: one file of draws for each case."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from cipbench.arrays import real
from cipbench.errors import RunError
from cipbench.interfaces.meter import Meter, total
from cipbench.interfaces.method import Method, NoDraws
from cipbench.machine import Machine
from cipbench.progress import progress
from cipbench.runs.data import read_pairs
from cipbench.runs.fits import load
from cipbench.runs.plugins import seeded
from cipbench.runs.training import sample
from cipbench.seeds import stream
from cipbench.store.checkpoint import read_piece, write_piece
from cipbench.store.files import Arrays, digest, read_arrays
from cipbench.store.source import core_digest

if TYPE_CHECKING:
    from cipbench.runs.plan import Cell, Task
    from cipbench.store.entries import Entries, Entry


def reference(entries: Entries, task: Task, cases: Entry) -> Entry | None:
    """Each case's reference moments, and the draws that energy distances are taken to."""
    problem, count = task.problem, task.problem.options.reference_draws
    if "reference" not in problem.offers():
        return None

    def one(index: int, y: np.ndarray) -> Arrays:
        with seeded(type(problem), "reference", index):
            posterior = problem.reference(y)
            if posterior is None:
                return {}
            made = *posterior.moments(), posterior.yardstick(count, stream("reference", index))
        mean, std, draws = (real(part, f"'{problem.name}' gave a reference") for part in made)
        return {"draws": draws.astype(np.float32), "mean": mean, "std": std}

    def build(folder: Path) -> dict[str, Any]:
        with task.running():
            return _for_each_case(f"Reference for {problem.name}", folder, cases, Meter(), one)

    key = digest(cases.name, cases.info["fingerprint"], core_digest("runs.draws"), count)
    return entries.obtain("references", key, build, task.files)


def draw(entries: Entries, cell: Cell, fit: Entry, cases: Entry, machine: Machine) -> Entry:
    count = cell.task.problem.options.draws

    def build(folder: Path) -> dict[str, Any]:
        def one(index: int, y: np.ndarray) -> Arrays:
            try:
                return {"draws": draw_case(method, y, count, cell.seed, index)}
            except NoDraws:
                return {}

        with cell.running():
            meter = machine.meter()
            method = load(cell, fit, machine, meter)
            info = _for_each_case(f"Sampling with {cell.label}", folder, cases, meter, one)
            return {
                **info,
                "threads": torch.get_num_threads(),
                "peak_memory": machine.peak_memory(),
            }

    key = digest(
        fit.folder.name,
        fit.digest,
        cases.name,
        cases.info["fingerprint"],
        core_digest("runs.draws"),
        cell.keyed("sample").values,
        count,
        asdict(machine),
    )
    return entries.obtain("draws", key, build, cell.files)


def draw_case(method: Method, y: np.ndarray, count: int, seed: int, index: int) -> np.ndarray:
    """One case's draws, from that case's own stream, checked."""
    rng = stream("sample", method.name, seed, index)
    draws = np.asarray(sample(method, y, count, rng, seed, index), dtype=np.float32)
    expected = (count, *method.problem.x.shape)
    if draws.shape != expected:
        raise RunError(f"'{method.name}' drew shape {draws.shape}; expected {expected}.")
    draws = method.problem.x.masked(draws)
    if not np.isfinite(draws).all():
        raise RunError(f"'{method.name}' drew NaN or infinite values for case {index}.")
    return draws


def read_case(entry: Entry | None, index: int) -> Arrays | None:
    """One case of a reference or sample phase, or None if it has no draws."""
    arrays = read_arrays(_case_file(entry.folder, index)) if entry else {}
    return arrays if "draws" in arrays else None


def drawn_by(entry: Entry) -> Iterator[np.ndarray | None]:
    """Each case's draws in turn."""
    for index in range(len(list(entry.folder.glob("*.npz")))):
        yield (read_case(entry, index) or {}).get("draws")


def _case_file(folder: Path, index: int) -> Path:
    return folder / f"{index:05}.npz"


def _for_each_case(
    title: str, folder: Path, cases: Entry, meter: Meter, one: Callable[[int, np.ndarray], Arrays]
) -> dict[str, Any]:
    set_up = meter.read()  # making the method and loading its fit
    measurements, readings = read_pairs(cases).y, []
    with progress(title, len(list(folder.glob("*.npz"))) / len(measurements)) as show:
        for index, y in enumerate(measurements):
            piece = read_piece(_case_file(folder, index))
            if piece is None:
                meter.reset()
                piece = one(index, y), meter.read()
                write_piece(_case_file(folder, index), *piece)
                show((index + 1) / len(measurements))
            readings.append(piece[1])
    names = sorted({name for reading in readings for name in reading["notes"]})
    notes = {name: [reading["notes"].get(name) for reading in readings] for name in names}
    return {**total([set_up, *readings]), "notes": notes}
