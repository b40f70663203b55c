"""Decides where a suite's cells run."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

import torch

from cipbench.runs.machine import Machine
from cipbench.runs.plan import Cell
from cipbench.runs.runner import run_cell
from cipbench.store.entries import Entries
from cipbench.suites.child import Setting, run_in_child
from cipbench.suites.file import Suite
from cipbench.suites.jobs import Job
from cipbench.support.errors import InputError


@dataclass(frozen=True)
class Plan:
    suite: Suite
    tables: list[list[tuple[Job, Cell]]]
    machine: Machine
    """As each cell will find it, where that is known."""


def outcomes(
    plan: Plan, entries: Entries, setting: Setting, workers: int | None, scheduler: str | None
) -> Generator[tuple[Job, dict[str, Any]]]:
    """Each job with its record, or with the status and error of a process that gave none."""
    suite = plan.suite
    if workers or scheduler or suite.slurm:
        from cipbench.suites import cluster

        gpus = []
        if workers and plan.machine.device == "cuda":
            gpus = cluster.visible_gpus(torch.cuda.device_count())
            if workers > len(gpus):
                raise InputError(f"{workers} workers need a GPU each, but there are {len(gpus)}.")
        with cluster.connect(workers, scheduler, suite.slurm, entries.root) as client:
            if scheduler and not suite.threads:
                setting = replace(setting, threads=cluster.share_of_cores(client))
            jobs = [[job for job, _ in table] for table in plan.tables]
            yield from cluster.outcomes(client, jobs, setting, gpus)
        return
    # Only a process can be stopped at a limit, or be given other threads in every library.
    apart = suite.timeout or suite.memory or setting.threads != torch.get_num_threads()
    for job, cell in (row for table in plan.tables for row in table):
        if apart:
            yield job, run_in_child(job, setting)
        else:
            yield job, {"record": run_cell(entries, cell, job.split, plan.machine, alone=False)[0]}
