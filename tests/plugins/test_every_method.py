"""Every method on every problem that it supports, at the smoke preset."""

from pathlib import Path

import numpy as np
import pytest
import torch

import cipbench
from cipbench.interfaces.meter import Meter
from cipbench.interfaces.view import TrainingData
from cipbench.learning import training
from cipbench.learning.method import LearnedMethod
from cipbench.learning.state import TrainingState
from cipbench.registry import registry
from cipbench.runs.data import read_pairs, simulate
from cipbench.runs.draws import draw_case
from cipbench.seeds import stream
from cipbench.store.entries import Entries
from helpers import plan

PAIRS = [
    (problem, method, {})
    for problem, offers in ((name, cls().offers()) for name, cls in registry().problems.items())
    for method, cls in registry().methods.items()
    if cls.needs <= offers
]
PLAIN = [("heat", "cgan", {"method.network": "unet", "method.plain": True, "method.width": 4})]
STORE = Path(".cipbench")
no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


class Killed(BaseException): ...


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=no_gpu)])
@pytest.mark.parametrize(("problem", "method", "settings"), PAIRS + PLAIN)
def test_conformance(problem, method, settings, device, monkeypatch, capsys):
    cls = registry().method(method)
    learned = issubclass(cls, LearnedMethod)
    if learned:
        settings = settings | {"method.examples": 120, "method.batch": 4}
    cell = plan(problem, method, settings=settings)
    pairs, cases = (read_pairs(simulate(Entries(STORE), cell.task, s)) for s in ("train", "test"))
    y = cases.y[:2]

    def sample(y):
        arguments = {"preset": "smoke", "settings": settings, "device": device}
        return cipbench.sample(problem, method, y, 5, **arguments)

    if learned:  # break the fit off, in its last stage, and go on from the checkpoint
        advance, steps = TrainingState.advance, iter(range(4 if "gan" in method else 27))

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
    unsaved = cell.create(Meter(), device=device)
    unsaved.fit(TrainingData(pairs, Meter()), stream("fit", method, 0))
    assert np.array_equal(draw_case(unsaved, y[1], 5, 0, 1), draws[1])

    others_changed = sample(y[[1, 1]])
    assert np.array_equal(others_changed[1], draws[1])
    assert np.array_equal(others_changed[0], draws[0]) == ("unconditional" in cls.traits)
    reseeded = draw_case(unsaved, y[1], 5, 1, 1)
    assert np.array_equal(reseeded, draws[1]) == ("deterministic" in cls.traits)
