"""Batches, bases, densities, scores and tuning, as a plugin's author uses them."""

import ast
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import cipbench
from cipbench.interfaces.meter import Meter
from cipbench.registry import registry
from helpers import ROOT, made, plan, smoke

pytestmark = pytest.mark.usefixtures("own_registry")


class Single(cipbench.Method):
    name = "halve"

    def sample(self, y, draws, rng):
        return y / 2 + rng.standard_normal((draws, 10), np.float32)


class Batched(cipbench.Method):
    name = "halve"

    def sample_batch(self, y, draws, rngs):
        self.meter.counts["network_evaluations"] += 1
        self.meter.notes["converged"] = (y[:, 0] > 0).tolist()
        noise = np.stack([rng.standard_normal((draws, 10), np.float32) for rng in rngs])
        return y[:, None] / 2 + torch.tensor(noise, device=y.device)


def test_a_batch_of_cases_draws_what_each_would_alone(monkeypatch):
    monkeypatch.setattr("cipbench.runs.draws.BATCH_VALUES", 5 * 64 * 10)
    single, batched = smoke("gaussian", Single), smoke("gaussian", Batched)
    assert batched["per_case"] == single["per_case"]
    assert batched["counts"]["sample"]["network_evaluations"] == 4  # for 16 cases, five at a time
    y = cipbench.export("gaussian", preset="smoke")["y_test"]
    assert batched["diagnostics"]["converged"] == (y[:, 0] > 0).tolist()
    draws = [cipbench.sample("gaussian", m, y, 3, preset="smoke") for m in (Single, Batched)]
    assert np.array_equal(*draws) and cipbench.check(method=Batched, problem="gaussian").passed


def test_each_way_to_sample_defaults_to_the_other():
    y, rngs = torch.ones(2, 10), lambda: [np.random.default_rng(seed) for seed in (0, 1)]
    single, batched = (plan("gaussian", cls).create(Meter()) for cls in (Single, Batched))
    together = batched.sample_batch(y, 3, rngs())
    assert torch.equal(single.sample_batch(y, 3, rngs()), together)
    assert np.array_equal(batched.sample(y[1].numpy(), 3, rngs()[1]), together[1])


def test_check_sees_cases_mixed_in_a_batch():
    class Mixed(Batched):
        def sample_batch(self, y, draws, rngs):
            return super().sample_batch(y, draws, [rngs[0]] * len(y))

    assert "others in its batch" in str(cipbench.check(method=Mixed, problem="gaussian"))


def test_a_base_is_there_when_sampling_and_travels_in_the_folder():
    class Narrowed(cipbench.Method):
        name, builds_on = "narrowed", "gaussian"

        def sample(self, y, draws, rng):
            drawn = self.base.sample(y, draws, rng)
            return (drawn + drawn.mean(0)) / 2

    cipbench.register(Narrowed)
    assert smoke("gaussian", Narrowed)["metrics"]["spread_skill"] == pytest.approx(0.5, abs=0.1)
    for method in ("narrowed", "dps"):
        expected = cipbench.sample("gaussian", method, np.ones(10), 4, preset="smoke")
        assert cipbench.fit("gaussian", method, method, preset="smoke")["metrics"]
        shutil.rmtree(".cipbench")
        assert np.array_equal(cipbench.sample(None, None, np.ones(10), 4, model=method), expected)


def test_a_prior_is_trained_once_and_charged_to_each_row():
    prior = smoke("gaussian", "diffusion-prior", {"method.examples": 2000})
    fits = set(Path(".cipbench/fits").iterdir())
    guided = smoke("gaussian", "dps", {"method.examples": 2000})
    assert guided["counts"]["train"] == prior["counts"]["train"]
    assert len(set(Path(".cipbench/fits").iterdir()) - fits) == 1  # its own, which is empty
    smoke("gaussian", "mmps", {"method.examples": 2000})
    assert len(set(Path(".cipbench/fits").iterdir()) - fits) == 2
    files = ROOT.glob("plugins/cipbench_guided/*.py")
    assert max(len(file.read_text().splitlines()) for file in files) < 85


class Mixing(cipbench.DifferentiableLatents):
    def fields(self, z):
        return z @ z.new_tensor([[1.0, 1, 0], [0, 1, 2]])


class Linear(cipbench.Problem):
    name, x, y_shape, noise = "linear", cipbench.Quantity((3,)), (3,), cipbench.GaussianNoise(0.5)
    kind = Mixing

    def __init__(self, options=None):
        super().__init__(options)
        self.latents = self.kind(self, 2)

    def simulate(self, cases):
        z = self.latents.sample_each(cases.rngs)
        return self.measure(self.latents.fields(torch.tensor(z)).numpy(), cases, z)

    def forward(self, x):
        return 2 * x


def test_a_latent_density_has_a_counted_gradient_and_one_likelihood():
    class Needy(Single):
        needs = frozenset({"latent_gradient"})

    A, y = 2 * np.array([[1.0, 1, 0], [0, 1, 2]]), np.array([1.0, 2, 3])
    precision = np.eye(2) + A @ A.T / 0.25
    mean, method = np.linalg.solve(precision, A @ y / 0.25), plan(Linear, Needy).create(Meter())
    z = torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
    method.problem.latents.log_density(z, torch.tensor(y)).sum().backward()
    assert z.grad.numpy() == pytest.approx((mean - z.detach().numpy()) @ precision)
    assert dict(method.meter.counts) == {"forward_solves": 5, "adjoint_solves": 5, "told_prior": 1}
    draws = cipbench.sample(Linear, "mcmc", y, 1000)[0]
    assert draws.mean(0) == pytest.approx(mean @ A / 2, abs=0.03)
    assert cipbench.check(problem=Linear).passed
    with pytest.raises(cipbench.InputError, match="differentiable density"):
        plan("heat", Needy)


def test_check_sees_a_broken_latent_gradient():
    class Leaky(Mixing):
        def fields(self, z):
            return super().fields((z + z.detach()) / 2)

    class Broken(Linear):
        kind = Leaky

    assert "gradient of `latents.log_density`" in str(cipbench.check(problem=Broken))


def test_a_problems_own_score_sees_the_reference_and_reduces():
    class Ends(cipbench.Score):
        name, needs = "ends", frozenset({"reference"})

        def values(self, case):
            case.draws[:] = 0  # its own copy
            return {"low": case.reference.mean[0], "high": case.y[0]}

        def reduce(self, values):
            return {"slope": values["low"] @ values["high"] / (values["high"] @ values["high"])}

    class Scored(registry().problem("gaussian")):
        own_scores = (Ends,)

    record = smoke(Scored, "reference")
    assert record["metrics"]["slope"] == pytest.approx(0.5) and "low" not in record["metrics"]
    assert len(record["per_case"]["low"]) == 16 and record["metrics"]["std_error"] < 0.2


def test_tuning_comes_from_the_problem_and_the_method():
    Path("tuning.toml").write_text(
        '["tuned, other"]\nall = {a = 1, b = 1}\n"cpu, smoke" = {b = 2, c = 2}'
    )

    class Tuning(registry().problem("gaussian")):
        method_presets = cipbench.read_tuning("module.py")

    class Tuned(Single):
        name, presets = "tuned", {"all": {"a": 9, "d": 9}}
        problem_presets = {"gaussian": {"smoke": {"c": 3}}}

        class SampleOptions(cipbench.Options):
            a: int = 0
            b: int = 0
            c: int = 0
            d: int = 0

    assert smoke(Tuning, Tuned)["options"]["sample"] == {"a": 1, "b": 2, "c": 3, "d": 9}
    Tuned.problem_presets["gaussian"]["gpu"] = {"c": 4}
    assert not made(smoke(Tuning, Tuned))


def test_the_core_names_no_plugin():
    common = {"reference", "prior", "pairs", "gaussian", "direct"}  # ordinary words too
    names = {*registry().problems, *registry().methods} - common
    for file in (ROOT / "cipbench").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert not names & set(re.split(r"[\s'`,.]", node.value)), f"{file}:{node.lineno}"
