import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cipbench.registry import register, registry
from cipbench.runs.plan import Settings, require_scopes
from cipbench.store.entries import Entries, Lookup
from cipbench.store.records import Record, write_record
from cipbench.suites.child import Setting
from cipbench.suites.file import read_suite
from cipbench.suites.jobs import plan_jobs
from cipbench.support.defaults import STORE
from cipbench.support.errors import InputError, require_choice
from cipbench.support.progress import say

if TYPE_CHECKING:
    from cipbench.suites.dispatch import Plan


def plan_suite(
    path: str | Path,
    *,
    workers: int | None = None,
    preset: str | None = None,
    seeds: Sequence[int] | None = None,
    split: str | None = None,
    settings: Settings | None = None,
    device: str = "auto",
    store: str | Path = STORE,
) -> list[dict[str, Any]]:
    """A suite's cells, each with the phases that the store holds. Nothing runs or is written."""
    plan = _plan(Path(path), workers, preset, seeds, split, settings or {}, device)

    from cipbench.runs.runner import stored_phases

    lookup = Lookup(Path(store))
    return [
        {key: getattr(job, key) for key in ("problem", "method", "label", "seed", "settings")}
        | {"stored": list(stored_phases(lookup, cell, job.split, plan.machine))}
        for table in plan.tables
        for job, cell in table
        if not job.anchor
    ]


def run_suite(
    path: str | Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    preset: str | None = None,
    seeds: Sequence[int] | None = None,
    split: str | None = None,
    settings: Settings | None = None,
    device: str = "auto",
    store: str | Path = STORE,
    fresh: bool = False,
) -> list[Record]:
    """Run every cell of a suite file, and return their records in its order, failed ones included.

    `workers` starts a local Dask cluster and `scheduler` joins one. `preset`, `seeds`, `split`
    and `settings` take the place of the file's.
    """
    if workers is not None and scheduler is not None:
        raise InputError("Give --workers or --scheduler, not both.")
    plan = _plan(Path(path), workers, preset, seeds, split, settings or {}, device, bool(scheduler))
    suite, entries = plan.suite, Entries(Path(store), fresh)

    from cipbench.runs.runner import failed_record, require_room, stored_phases
    from cipbench.suites.dispatch import outcomes

    cells = {id(job): cell for table in plan.tables for job, cell in table}
    here = not (scheduler or (suite.slurm and not workers))
    require_room(entries, cells.values(), suite.split, plan.machine, here)
    plugins = [str(file) for file in dict.fromkeys(registry().files.values())]
    limits = (plan.machine.threads, suite.timeout, suite.memory)
    setting = Setting(str(Path.cwd()), str(store), plugins, device, *limits, entries.token)
    records: dict[int, Record] = {}
    with closing(outcomes(plan, entries, setting, workers, scheduler)) as finishing:
        for job, outcome in finishing:
            if "disk" in outcome:  # every other cell would meet it too
                raise OSError(*outcome["disk"])
            record = outcome.get("record")
            if record is None:
                cell = cells[id(job)]
                phases = stored_phases(Lookup(entries.root), cell, job.split, plan.machine)
                phases.pop("score", None)
                record = failed_record(
                    entries.root, cell, job.split, plan.machine, phases, outcome["error"]
                )
                record["status"] = outcome["status"]
            write_record(entries.root, record)  # a worker elsewhere may not share this folder
            records[id(job)] = record
            count, verdict = f"[{len(records)}/{len(cells)}]", record["error"] or "ok"
            say(f"{count} {job.label} on {job.problem}, seed {job.seed}: {verdict}")
    return [records[id(job)] for table in plan.tables for job, _ in table if not job.anchor]


def _plan(
    path: Path,
    workers: int | None,
    preset: str | None,
    seeds: Sequence[int] | None,
    split: str | None,
    settings: Settings,
    device: str,
    remote: bool = False,
) -> "Plan":
    if workers is not None and not 1 <= workers <= 1024:
        raise InputError(f"The number of workers must be from 1 to 1024, not {workers}.")
    suite = read_suite(path)
    if split is not None:
        require_choice("split", split, ("test", "validation"))
    given: dict[str, Any] = {"preset": preset, "seeds": seeds and list(seeds), "split": split}
    if seeds:
        given["methods"] = [entry.model_copy(update={"seeds": []}) for entry in suite.methods]
    suite = suite.model_copy(update={key: value for key, value in given.items() if value})
    require_scopes(settings, ["problem", *(entry.name for entry in suite.methods)])
    try:
        register(*(Path(os.path.normpath(path.parent / file)) for file in suite.plugins))
        tables = list(plan_jobs(suite, settings).values())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error

    from cipbench.runs.machine import DEVICES, Machine
    from cipbench.suites.dispatch import Plan

    on_slurm = suite.slurm and not workers
    require_choice("device", device, DEVICES)
    machine = Machine.detect("cpu" if on_slurm or remote else device)  # a login node has no GPU
    cores = suite.slurm.cores if suite.slurm and on_slurm else machine.threads // (workers or 1)
    return Plan(suite, tables, replace(machine, threads=suite.threads or max(cores, 1)))
