"""A batch shared over threads or processes trains as a whole one does."""

import json
import subprocess
import sys
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cipbench
from cipbench.learning import Design, Objective, Recipe, pipeline
from cipbench.learning.networks.unet import UNet
from cipbench.learning.training import muon, team, trainer
from cipbench.learning.training.optimiser import Optimiser
from cipbench.learning.training.state import TrainingState
from cipbench.learning.training.step import Step
from cipbench.learning.training.team import Team
from cipbench.learning.training.weights import FlatWeights
from helpers import brief, fit_in_memory, plan, smoke
from timing import training_pairs


@contextmanager
def cores(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def small_unet():
    with cipbench.global_seed(np.random.default_rng(0)):
        network = UNet(0, (1, 8, 8), (1, 8, 8), Design(4, 1), 0, "global")
        return network.to(memory_format=torch.channels_last), *torch.randn(2, 7, 1, 8, 8)


@pytest.mark.parametrize(("threads", "parts"), [(1, 1), (2, 1), (3, 2)])
def test_shared_steps_are_torchs_adamw_on_the_whole_batch(threads, parts):
    network, y, z = small_unet()
    twin, sizes = deepcopy(network), []
    adam = torch.optim.AdamW(twin.parameters(), 0.01, (0.8, 0.9), weight_decay=0.3)
    recipe = Recipe((0.8, 0.9), 0.3, clip=0.1, muon=False)

    def loss(count, generator):
        sizes.append(count)
        rows = torch.randint(7, (count,), generator=generator)
        drawn.append(rows)
        return (network.predict(y[rows]) - z[rows]).square().mean()

    state = TrainingState([Optimiser(network, recipe, torch.float32, False)])
    with state.optimisers[0].weights, Team(threads, 1) as members:
        step = Step([Objective(network, loss, parts=parts)], state, 11, 0, members)
        for _ in range(3):
            drawn = []
            state.prepare(0.01, 0.0)
            step()
            adam.zero_grad()
            (twin.predict(y[torch.cat(drawn)]) - z[torch.cat(drawn)]).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.1)
            adam.step()
    assert sum(sizes) == 33 and len(sizes) == 3 * threads * parts
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), rtol=0, atol=2e-4)


def test_weights_cast_once_give_autocasts_gradient_and_come_back_whole():
    network, y, z = small_unet()
    before = deepcopy(network.state_dict())

    def loss():
        with torch.autocast("cpu", torch.bfloat16):
            return (network.predict(y) - z).square().mean()

    flat = FlatWeights(network, torch.bfloat16, network.muon_weights())
    theirs = torch.cat(flat.gradient(loss()))
    with flat:
        assert network.head.weight.dtype == torch.bfloat16
        assert torch.equal(torch.cat(flat.gradient(loss())), theirs)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=2, max_size=5))
def test_padding_matrices_into_one_stack_changes_no_direction(shapes):
    cpu, size = torch.device("cpu"), sum(rows * columns for rows, columns in shapes)
    gradient = torch.randn(size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)

    def direction(stack):
        return stack.direction(gradient[stack.span], 0 * gradient[stack.span], torch.float64)

    apart = torch.cat([direction(stack) for stack in muon.stacks(shapes, cpu)])
    torch.testing.assert_close(direction(muon.Stack(shapes, 0, cpu)), apart)


def test_an_error_in_any_thread_reaches_the_caller():
    with Team(2, 1) as members, pytest.raises(ZeroDivisionError):
        members.map(lambda item: 1 / item, [3, 2, 1, 0, 4])


class Killed(BaseException): ...


@pytest.mark.parametrize("method", ["csgm", "cwgan"])
def test_a_fit_on_two_cores_resumes_exactly(method, monkeypatch):
    monkeypatch.setattr(team, "LEAST_FLOPS", 1)
    settings, advance, teams = brief(method) | {"method.examples": 400}, TrainingState.advance, []
    monkeypatch.setattr(
        Team,
        "__enter__",
        lambda self, enter=Team.__enter__: teams.append(self.threads) or enter(self),
    )

    def advance_or_die(state):
        if state.step == 9:
            raise Killed
        advance(state)

    with cores(2):
        whole = smoke("gaussian", method, settings, store="unbroken")
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(trainer, "CHECKPOINT_SECONDS", -np.inf)
            patch.setattr(TrainingState, "advance", advance_or_die)
            smoke("gaussian", method, settings)
        assert smoke("gaussian", method, settings)["per_case"] == whole["per_case"]
        assert teams[0] == 2 and torch.get_num_threads() == 2


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        *(("heat", m) for m in ("csgm", "csgm-fast", "direct", "cgan")),
        ("ct", "csgm"),
        ("ct", "cgan"),
    ],
)
def test_a_cases_draws_do_not_depend_on_its_batch_or_the_threads(problem, method, monkeypatch):
    names = filter(None, (method, plan(problem, method).method.builds_on))
    cell = plan(
        problem, method, settings=brief(method) | {f"{n}.precision": "float32" for n in names}
    )
    pairs = training_pairs(problem, 600 if problem == "heat" else 16, "smoke")
    fit, y = fit_in_memory(cell, pairs), torch.tensor(pairs.y[:5])

    def draws(cases):
        return fit.sample_batch(y[cases], 3, cipbench.Cases("", cases).rngs)

    together = draws([0, 1, 2, 3, 4])
    alone = torch.cat([draws([case]) for case in range(5)])
    assert (together - alone).abs().max() < 1e-3 * together.std(1).mean()
    monkeypatch.setattr(pipeline, "CHUNK_VALUES", 1)
    with cores(2):
        shared = draws([4, 2])
    assert (shared[1] - draws([2])[0]).abs().max() < 1e-3 * together.std(1).mean()
    assert not torch.equal(shared[1, 0], shared[1, 1])


def test_a_subclass_that_writes_sample_alone_is_asked_case_by_case():
    class Shifted(plan("gaussian", "direct").method):
        name = "shifted"

        def sample(self, y, draws, rng):
            return super().sample(y, draws, rng) + 100

    assert smoke("gaussian", Shifted, {"method.examples": 500})["metrics"]["mean_error"] > 10


def test_two_processes_under_torchrun_train_as_two_threads_do(monkeypatch):
    settings = {"csgm.examples": 6400, "csgm.precision": "float32", "csgm.mean_network": 0.5}
    Path("ranks.py").write_text(
        "import json, sys, cipbench\n"
        f"records = cipbench.run('gaussian', 'csgm', preset='smoke', settings={settings})\n"
        "print(json.dumps(records)) if records else None\n"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    done = subprocess.run(
        [*launch, "--local-addr=127.0.0.1", "ranks.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    [record] = json.loads(done.stdout)
    assert "1 thread in each of 2 processes" in cipbench.leaderboard()

    # Here too the first step is shared, which otherwise runs on one thread to be counted.
    monkeypatch.setattr(trainer, "Team", lambda ranks: Team(2, 1))
    monkeypatch.setattr(trainer.Team, "on_cores", lambda *_: Team(2, 1), raising=False)
    threads = smoke("gaussian", "csgm", settings)
    assert record["per_case"]["crps"] == pytest.approx(threads["per_case"]["crps"], rel=1e-3)
    assert (
        record["counts"]["train"]["network_evaluations"]
        == threads["counts"]["train"]["network_evaluations"]
    )
