"""Takes one cell through every phase, to a record."""

import traceback
from pathlib import Path

import numpy as np

from cipbench.errors import InputError, RunError, describe
from cipbench.machine import Machine
from cipbench.progress import say
from cipbench.runs.data import simulate
from cipbench.runs.draws import draw, read_case, reference
from cipbench.runs.fits import fit
from cipbench.runs.plan import Cell
from cipbench.runs.record import Phases, make_record
from cipbench.runs.scoring import score
from cipbench.store.entries import Entries
from cipbench.store.records import Record, write_record


def run_cell(entries: Entries, cell: Cell, split: str, machine: Machine) -> tuple[Record, Phases]:
    """A plugin that breaks gives a failed record. Bad input and disk errors are raised."""
    phases: Phases = {}
    failure = None
    try:
        _run_phases(entries, cell, split, machine, phases)
    except (InputError, OSError):
        raise
    except Exception as error:
        failure = describe(error)
        if not isinstance(error, RunError):
            failure += _location(error)
        say(f"{cell.label} failed on {cell.task.problem.name}: {failure}")
    record = make_record(cell, split, machine, phases, failure)
    write_record(entries.root, record)
    return record, phases


def _run_phases(entries: Entries, cell: Cell, split: str, machine: Machine, done: Phases) -> None:
    task, sizes = cell.task, cell.task.problem.options
    done["simulate"] = cases = simulate(entries, task, split)
    if exact := reference(entries, task, cases):
        done["reference"] = exact
    done["train"] = fit(entries, cell, machine, sizes.cases * sizes.draws)
    done["sample"] = drawn = draw(entries, cell, done["train"], cases, machine)

    def draws_of(index: int) -> np.ndarray | None:
        return (read_case(drawn, index) or {}).get("draws")

    done["score"] = score(entries, task, cases, exact, drawn.digest, draws_of)


def _location(error: Exception) -> str:
    """Where a plugin's author should look: the deepest frame outside torch and NumPy."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = [f for f in frames if not {"torch", "numpy"} & set(Path(f.filename).parts)][-1]
    return f" ({Path(frame.filename).name}, line {frame.lineno})"
