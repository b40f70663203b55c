"""Takes one cell through every phase, to a record."""

from contextlib import suppress

from cipbench.errors import InputError, located
from cipbench.machine import Machine
from cipbench.progress import say
from cipbench.runs.data import simulate
from cipbench.runs.draws import draw, drawn_by, reference
from cipbench.runs.fits import fit
from cipbench.runs.plan import Cell
from cipbench.runs.previews import save_preview
from cipbench.runs.record import Phases, make_record
from cipbench.runs.scoring import score
from cipbench.store.entries import Absent, Entries, Lookup
from cipbench.store.records import Record, preview_path, write_record

NO_MEMORY = ("MemoryError", "can't allocate memory", "bad_alloc")  # from Python, CUDA and torch


def run_cell(
    entries: Entries,
    cell: Cell,
    split: str,
    machine: Machine,
    raised: tuple[type[Exception], ...] = (InputError, OSError),
) -> tuple[Record, Phases]:
    """A plugin that breaks gives a failed record. Bad input and disk errors are `raised`."""
    phases: Phases = {}
    failure = None
    try:
        _run_phases(entries, cell, split, machine, phases)
    except raised:
        raise
    except (Exception, SystemExit) as error:
        failure = located(error)
        if isinstance(error, MemoryError) or any(sign in failure for sign in NO_MEMORY):
            failure = f"Out of memory. {failure}"
        say(f"{cell.label} failed on {cell.task.problem.name}: {failure}")
    record = make_record(cell, split, machine, phases, failure)
    write_record(entries.root, record)
    wanted = not failure and not preview_path(entries.root, record).exists()
    if wanted and (first := next(drawn_by(phases["sample"]))) is not None:
        save_preview(entries.root, record, cell.task.problem, phases, first)
    return record, phases


def stored_phases(store: Lookup, cell: Cell, split: str, machine: Machine) -> Phases:
    """The phases that a run would reuse."""
    phases: Phases = {}
    with suppress(Absent):
        _run_phases(store, cell, split, machine, phases)
    return phases


def _run_phases(entries: Entries, cell: Cell, split: str, machine: Machine, done: Phases) -> None:
    task, sizes = cell.task, cell.task.problem.options
    done["simulate"] = cases = simulate(entries, task, split)
    if exact := reference(entries, task, cases):
        done["reference"] = exact
    done["train"] = fit(entries, cell, machine, sizes.cases * sizes.draws)
    done["sample"] = drawn = draw(entries, cell, done["train"], cases, machine)
    done["score"] = score(entries, task, cases, exact, drawn.digest, drawn_by(drawn))
