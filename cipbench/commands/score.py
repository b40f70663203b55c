import math
from pathlib import Path

from cipbench.formats.given import Draws, Source, open_given
from cipbench.interfaces.tracks import TRACKS
from cipbench.registry import ProblemLike
from cipbench.runs.plan import Cell, Settings, outside_cell, plan_anchors, plan_task, require_scopes
from cipbench.store.entries import Entries, Entry
from cipbench.store.records import Record, write_record
from cipbench.support.defaults import PRESET, STORE
from cipbench.support.errors import InputError, require_choice


def score(
    problem: ProblemLike,
    name: str,
    draws: Source,
    *,
    track: str = "pairs",
    train_seconds: float | None = None,
    sample_seconds: float | None = None,
    case_axis: str = "auto",
    preset: str = PRESET,
    seed: int = 0,
    settings: Settings | None = None,
    split: str = "test",
    device: str = "auto",
    store: str | Path = STORE,
) -> list[Record]:
    """Score draws (case, draw, *x) that another program made for the exported cases.

    `draws` is an array, or a file that may also hold the cases' `fingerprint`. With a
    `case_axis` of `last` it is (*x, draw, case). The times are shown as self-reported, and
    so is the `track`, which says what the program was told.
    Returns the one new record.
    """
    require_choice("split", split, ("test", "validation"))
    require_choice("track", track, TRACKS)
    require_scopes(settings or {}, ["problem"])
    reported = {"train": train_seconds, "sample": sample_seconds}
    if not all(value is None or 0 <= value < math.inf for value in reported.values()):
        raise InputError("A self-reported time is a number of seconds, zero or more.")
    task = plan_task(problem, preset, settings or {})
    with open_given(draws, "The draws", "draws", "x") as given:
        read = Draws(given, task.problem.options.cases, task.problem.x, case_axis)
        cell = outside_cell(task.resized({"draws": read.count}), name, seed)
        return [_scored(cell, read, split, track, reported, device, Path(store))]


def _scored(
    cell: Cell,
    draws: Draws,
    split: str,
    track: str,
    reported: dict[str, float | None],
    device: str,
    store: Path,
) -> Record:
    given, content = draws.given, draws.digest()

    from cipbench.runs.machine import Machine
    from cipbench.runs.previews import save_preview
    from cipbench.runs.record import outside_record
    from cipbench.runs.runner import Drawn, run_cell, run_phases, training_pairs

    def for_these(cases: Entry) -> Drawn:
        if given.fingerprint not in (None, theirs := cases.info["fingerprint"]):
            raise InputError(
                f"{given.name} was made for other cases: its fingerprint is {given.fingerprint}, "
                f"and these {split} cases' is {theirs}. Export them again."
            )
        return content, draws.__iter__

    entries, machine = Entries(store), Machine.detect(device)
    phases = run_phases(entries, cell, split, machine, {}, for_these)
    record = outside_record(cell, split, machine, phases, content, reported, track)
    record["training"] = training_pairs(entries.root, cell)
    write_record(entries.root, record)
    save_preview(entries.root, record, cell.task.problem, phases, next(iter(draws)))
    for anchor in plan_anchors([cell]):
        run_cell(entries, anchor, split, machine)
    return record
