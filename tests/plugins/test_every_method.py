"""Every method on every problem that it supports, at the smoke preset."""

from pathlib import Path

import numpy as np
import pytest
import torch

import cipbench
from cipbench.learning.training import trainer as training
from cipbench.learning.training.state import TrainingState
from cipbench.registry import registry
from cipbench.runs.data import read_pairs, simulate
from cipbench.runs.draws import batches_of, draw_case, draw_cases
from cipbench.store.entries import Entries
from helpers import LEARNED, brief, fit_in_memory, plan, supported

PAIRS = [
    (problem, method, {})
    for problem, method in supported()
    if method not in ("sbi", "diffusion-prior") or problem in ("heat", "ct", "slcp")
]
PLAIN = [
    (
        "heat",
        "cgan",
        {
            "method.network": "unet",
            "method.plain": True,
            "method.mean_network": 0,
            "method.width": 4,
        },
    )
]
STORE = Path(".cipbench")


class Killed(BaseException): ...


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("problem", "method", "settings"), PAIRS + PLAIN)
def test_conformance(problem, method, settings, device, monkeypatch, capsys):
    cls, learned, settings = registry().method(method), method in LEARNED, settings | brief(method)
    if "gan" in method and problem in ("ct", "helmholtz"):
        settings = settings | {"method.mean_network": 0.5}
    cell = plan(problem, method, settings=settings)
    pairs, cases = (read_pairs(simulate(Entries(STORE), cell.task, s)) for s in ("train", "test"))
    y = cases.y[:2]

    def sample(y):
        arguments = {"preset": "smoke", "settings": settings, "device": device}
        return cipbench.sample(problem, method, y, 5, **arguments)

    if learned:  # break the fit off, in its last stage, and go on from the checkpoint
        steps = 27
        if "gan" in method:  # whose steps take several batches, after those of any centre
            steps = 6 if cell.fit_options.mean_network else 4
        advance, steps = TrainingState.advance, iter(range(steps))

        def advance_or_die(state):
            if next(steps, None) is None:
                raise Killed
            advance(state)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(training, "CHECKPOINT_SECONDS", -np.inf)
            patch.setattr(TrainingState, "advance", advance_or_die)
            sample(y)
    global_state = torch.get_rng_state()
    draws = sample(y)
    assert ("Resuming from step" in capsys.readouterr().err) == learned
    assert torch.equal(global_state, torch.get_rng_state())
    assert draws.shape == (2, 5, *cell.task.problem.x.shape)

    # An unbroken fit that was never saved draws what the resumed and loaded one does.
    unsaved = fit_in_memory(cell, pairs, device)
    # Some gradients on a GPU are summed in no fixed order.
    slack = 0.05 * np.ptp(draws) if device == "cuda" else 0
    *_, (again, _) = draw_cases(unsaved, y, batches_of(unsaved, 2, 5)[-1], 5, 0)
    assert np.abs(again["draws"] - draws[1]).max() <= slack

    others_changed = sample(y[[1, 1]])
    assert np.abs(others_changed[1] - draws[1]).max() <= slack  # dps takes gradients as it draws
    assert np.array_equal(others_changed[0], draws[0]) == ("unconditional" in cls.traits)
    reseeded = draw_case(unsaved, y[1], 5, 1, 1)
    assert np.array_equal(reseeded, draws[1]) == ("deterministic" in cls.traits)
