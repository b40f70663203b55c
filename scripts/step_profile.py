"""Profiles one training step of each network of a method: `step_profile.py ct csgm gpu cuda`."""

import sys
from unittest.mock import patch

from torch.profiler import profile

from cipbench import TrainingData
from cipbench.interfaces.problem import Pairs
from cipbench.learning.training.state import TrainingState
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
    advance, running = TrainingState.advance, list[profile]()

    def after_step(state: TrainingState) -> None:
        advance(state)
        if running:
            (done := running.pop()).stop()
            print(f"{method} on {problem}, {machine.gpu or machine.cpu}: one training step")
            order = "self_device_time_total" if machine.gpu else "self_cpu_time_total"
            print(done.key_averages().table(order, row_limit=30), flush=True)
        elif state.step == WARM_UP:
            running.append(profile())
            running[0].start()

    with cell.running(), patch.object(TrainingState, "advance", after_step):
        cell.create(meter, device=machine.device).fit(TrainingData(pairs, meter), stream("profile"))


if __name__ == "__main__":
    profile_steps(*sys.argv[1:])
