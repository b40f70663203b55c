"""Profiles one training step of each network of a method: `step_profile.py ct csgm gpu cuda`."""

import sys
from collections import Counter
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.profiler import profile

from cipbench import TrainingData
from cipbench.interfaces.problem import Pairs
from cipbench.runs.data import simulate_arrays
from cipbench.runs.machine import Machine
from cipbench.runs.plan import plan_cells, plan_task
from cipbench.support.seeds import stream

PAIRS = 2000  # enough for the networks that the full set gets
WARM_UP, STEPS = 5, 60


def profile_steps(problem: str, method: str, preset: str, device: str) -> None:
    machine, task = Machine.detect(device), plan_task(problem, preset, {})
    [tuned] = plan_cells(task, [method], 0, {})
    brief = {
        "method.examples": STEPS * (dict(tuned.fit_options)["batch"] or 256),
        "method.budget_scale": 1,
    }
    [cell] = plan_cells(task, [method], 0, brief)
    count = min(PAIRS, task.problem.options.pairs)
    pairs, meter = Pairs(**simulate_arrays(task.problem, "train", count)), machine.meter()
    steps: Counter[Any] = Counter()
    running: dict[Any, profile] = {}

    def after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        """From the end of one of Adam's steps to the end of its next is one whole step."""
        steps[optimizer] += 1
        if optimizer in running:
            (done := running.pop(optimizer)).stop()
            print(f"{method} on {problem}, {machine.gpu or machine.cpu}: one training step")
            order = "self_device_time_total" if machine.gpu else "self_cpu_time_total"
            print(done.key_averages().table(order, row_limit=30), flush=True)
        elif (
            isinstance(optimizer, torch.optim.Adam) and steps[optimizer] == WARM_UP and not running
        ):
            running[optimizer] = profile()
            running[optimizer].start()

    register_optimizer_step_post_hook(after_step)
    with cell.running():
        cell.create(meter, device=machine.device).fit(TrainingData(pairs, meter), stream("profile"))


if __name__ == "__main__":
    profile_steps(*sys.argv[1:])
