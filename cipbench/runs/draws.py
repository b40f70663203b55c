"""The sample phase."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from cipbench.interfaces.method import Method, NoDraws
from cipbench.runs.cases import Piece, for_each_case
from cipbench.runs.data import read_pairs
from cipbench.runs.fits import load
from cipbench.runs.machine import Machine
from cipbench.runs.training import sample, takes_batches
from cipbench.store.source import core_digest
from cipbench.support.errors import RunError
from cipbench.support.files import digest
from cipbench.support.seeds import stream

if TYPE_CHECKING:
    from cipbench.runs.plan import Cell
    from cipbench.store.entries import Entries, Entry

BATCH_VALUES = 2**25  # of the draws that one call of `sample_batch` makes


def draw(
    entries: Entries, cell: Cell, fit: Entry, cases: Entry, exact: Entry | None, machine: Machine
) -> Entry:
    count = cell.task.problem.options.draws

    def build(folder: Path) -> dict[str, Any]:
        y = read_pairs(cases).y
        with cell.running():
            method = load(cell, fit, machine, meter := machine.meter())
            info = for_each_case(
                f"Sampling with {cell.label}",
                folder,
                batches_of(method, len(y), count),
                meter,
                lambda group: draw_cases(method, y, group, count, cell.seed),
            )
            info |= {"threads": torch.get_num_threads(), "peak_memory": machine.peak_memory()}
            # A method that solves for each case is not asked again, which could take long.
            busy = cell.oracle or info["counts"].get("forward_solves")
            return info | {"blind": not busy and _ignores_y(method, y, cell.seed)}

    code = (
        core_digest("runs.draws"),
        cell.oracle and (cell.task.reference.digest, exact and exact.name),
    )
    inputs = fit.folder.name, fit.digest, cases.name, cases.info["fingerprint"]
    key = digest(inputs, code, cell.keyed("sample").values, count, asdict(machine))
    return entries.obtain("draws", key, build, cell.files)


def _ignores_y(method: Method, y: np.ndarray, seed: int) -> bool:
    """Whether one stream gives the same draws for the first case and the one least like it."""
    unlike = int(np.argmax([np.abs(other - y[0]).sum() for other in y]))
    with suppress(Exception):  # its real cases are done, and a probe must not undo that
        if unlike:
            one, other = (draw_case(method, y[index], 2, seed, 0) for index in (0, unlike))
            return np.array_equal(one, other)
    return False


def batches_of(method: Method, cases: int, count: int) -> list[range]:
    """One case at a time, unless the method has its own `sample_batch`."""
    room = BATCH_VALUES // (count * math.prod(method.problem.x.shape))
    size = max(min(room, method.most_cases()), 1) if takes_batches(method) else 1
    return [range(start, min(start + size, cases)) for start in range(0, cases, size)]


def draw_cases(method: Method, y: np.ndarray, group: range, count: int, seed: int) -> list[Piece]:
    """The draws for y[group], each case's from its own stream, checked. They share the cost."""
    rngs = [stream("sample", method.name, seed, index) for index in group]
    method.meter.reset()
    try:
        drawn = sample(method, y[group.start : group.stop], count, rngs, seed, group.start)
    except NoDraws:
        return [({}, reading) for reading in method.meter.shares(len(group))]
    if drawn.shape != (len(group), *(expected := (count, *method.problem.x.shape))):
        cases = f"{len(group)} cases of " * (len(drawn) != len(group))
        shape = drawn.shape if cases else drawn.shape[1:]
        raise RunError(f"'{method.name}' drew shape {shape}; expected {cases}{expected}.")
    drawn = method.problem.x.masked(drawn.astype(np.float32, copy=False))
    for index, draws in zip(group, drawn, strict=True):
        if not np.isfinite(draws).all():
            raise RunError(f"'{method.name}' drew NaN or infinite values for case {index}.")
    readings = method.meter.shares(len(group)) if takes_batches(method) else [method.meter.read()]
    return [({"draws": draws}, reading) for draws, reading in zip(drawn, readings, strict=True)]


def draw_case(method: Method, y: np.ndarray, count: int, seed: int, index: int) -> np.ndarray:
    """The same for one measurement (*y), as the case of that number."""
    cases = np.broadcast_to(y, (index + 1, *y.shape))
    return draw_cases(method, cases, range(index, index + 1), count, seed)[0][0]["draws"]
