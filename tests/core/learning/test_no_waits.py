"""No training step reads a tensor or makes one from host data, either of which stalls a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cipbench import Pairs
from cipbench.learning.state import TrainingState
from cipbench.runs.data import simulate_arrays
from helpers import LEARNED, brief, fit_in_memory, plan

READS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal"}


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if name in READS or (name == "lift_fresh" and args[0].ndim):  # scalars go as arguments
            self.waits.append(name)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", LEARNED)
@pytest.mark.parametrize("problem", ["heat", "helmholtz", "ct"])
def test_a_step_waits_for_nothing(problem, method, monkeypatch):
    settings = brief(method) | {"problem.pairs": 600 if problem == "heat" else 16}
    settings |= {key: 32 for key in settings if key.endswith("examples")}
    if "gan" in method:
        settings |= {"method.mean_network": 0.5, "method.critic_steps": 1}
    if method in ("csgm", "csgm-fast"):
        settings |= {"csgm.mean_network": 0.5}
    cell, advance, third_steps = plan(problem, method, settings=settings), TrainingState.advance, []
    pairs = Pairs(**simulate_arrays(cell.task.problem, "train"))

    def keep_each_stages_third_step(state):
        advance(state)
        if state.step == 3:
            third_steps.append(watch.waits)
        watch.waits = []

    monkeypatch.setattr(TrainingState, "advance", keep_each_stages_third_step)
    with Watch() as watch:
        fit_in_memory(cell, pairs)
    assert third_steps and not any(third_steps)


def test_the_watch_sees_both_kinds_of_wait():
    with Watch() as watch:
        float(torch.ones(2).new_tensor([1.0, 2.0]).sum())
    assert watch.waits == ["lift_fresh", "_local_scalar_dense"]
