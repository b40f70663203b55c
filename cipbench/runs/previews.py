"""The first case's maps, kept beside each record for the report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cipbench.runs.data import read_pairs
from cipbench.store.records import Record, preview_path
from cipbench.support.files import if_writable, write_arrays

if TYPE_CHECKING:
    from cipbench.interfaces.problem import Problem
    from cipbench.runs.record import Phases


def save_preview(
    store: Path, record: Record, problem: Problem, phases: Phases, draws: np.ndarray
) -> None:
    if problem.private:  # a report is made to be passed on
        return
    truth = read_pairs(phases["simulate"]).x[0]
    maps = {"truth": truth, "mean": draws.mean(0, float), "std": draws.std(0, float, ddof=1)}
    look = {
        "colormap": problem.x.colormap,
        "units": problem.x.units,
        "window": problem.x.window or (truth.min(), truth.max()),
    }
    with if_writable():
        write_arrays(
            preview_path(store, record), {k: np.float32(v) for k, v in maps.items()} | look
        )
