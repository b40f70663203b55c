import sys

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import cipbench
from cipbench import GaussianNoise, Latents, Method, Pairs, Problem, Quantity
from cipbench.registry import registry


class Sound(Method):
    name = "sound"

    def fit(self, data, rng):
        self.sd = data.x.std() / 2

    def sample(self, y, draws, rng):
        return y / 2 + self.sd * rng.standard_normal((draws, *y.shape))


def method(**changes):
    return type("Faulty", (Sound,), changes)


def blend(self, y, draws, rng):
    seen = self.__dict__.setdefault("seen", {})
    seen[y.tobytes()] = Sound.sample(self, y, draws, np.random.default_rng(rng.integers(99)))
    return np.mean([*seen.values()], 0)


def lag(self, y, draws, rng):
    self.ys = [*getattr(self, "ys", [y]), y]
    return Sound.sample(self, self.ys[-2], draws, rng)


def unsaved(self, data, rng):
    self.sd, self.tree = 0.3, KDTree(data.y)


def squaring(self, y, draws, rng):
    variance = self.problem.noise.sd
    variance **= 2


FAULTY_METHODS = [
    (
        {"sample": lambda s, y, n, rng: Sound.sample(s, y, n, rng).T},
        "(draws, *self.problem.x.shape)",
    ),
    ({"sample": lambda s, y, n, rng: Sound.sample(s, y, n, rng) * np.nan}, "NaN"),
    (
        {"sample": lambda s, y, n, _: Sound.sample(s, y, n, np.random.default_rng(0))},
        "ignore the seed",
    ),
    ({"sample": lambda s, y, n, _: Sound.sample(s, y, n, np.random.default_rng())}, "from `rng`"),
    ({"sample": lambda s, y, n, rng: Sound.sample(s, 0 * y, n, rng)}, "ignore y"),
    ({"sample": lambda s, y, n, rng: Sound.sample(s, y, 1, rng).repeat(n, 0)}, "one noise draw"),
    ({"sample": blend}, "between cases"),
    ({"sample": lag}, "between cases"),
    ({"load": lambda self, folder: setattr(self, "sd", 1.0)}, "differently after loading"),
    (
        {"fit": unsaved, "sample": lambda s, y, n, r: s.tree.m * Sound.sample(s, y, n, r)},
        "`save(folder)`",
    ),
    ({"fit": lambda s, data, _: setattr(s, "sd", np.random.default_rng().random())}, "Two fits"),
    ({"traits": {"deterministic"}}, "remove the trait"),
    ({"sample": lambda s, y, n, rng: Sound.sample(s, y, n, rng) + 0j}, "complex values"),
    ({"sample": squaring}, "arrays are read-only"),
    ({"fit": lambda *_: sys.exit(0)}, "SystemExit"),
    ({"fit": lambda *_: np.load("absent.npy")}, "absent.npy"),
    ({"sd": 1.0, "save": lambda *_: None, "load": lambda *_: None}, "uses self.sd"),
    ({"fit": lambda s, data, _: setattr(type(s), "sd", float(data.x.std()))}, "objects share"),
]


@pytest.mark.parametrize(("changes", "advice"), FAULTY_METHODS)
def test_a_faulty_method_is_told_how_to_mend(changes, advice):
    report = cipbench.check(method=method(**changes), problem="gaussian")
    assert advice in str(report) and not report.passed


def test_declared_traits_are_no_faults():
    constant = {"sample": lambda s, y, n, rng: np.zeros((n, 10))}
    for cls in (Sound, method(**constant, traits={"deterministic", "unconditional"})):
        assert cipbench.check(method=cls, problem="gaussian").passed


@pytest.mark.parametrize("name", sorted(registry().methods))
def test_our_methods_conform(name):
    quick = (
        {"method.examples": 64}
        if "examples" in registry().method(name).FitOptions.model_fields
        else {}
    )
    report = cipbench.check(method=name, settings=quick)
    assert report.passed, str(report)


class Box(Latents):
    low, high, sd = np.zeros(3), np.ones(3), 0.05

    def log_likelihood(self, z, y):
        return -(((z**2 - y) / self.sd) ** 2).sum(1) / 2


class Squares(Problem):
    name, x, y_shape = "squares", Quantity((3,), bounds=(0, 1)), (3,)
    noise, latents = GaussianNoise(0.05), Box()

    def simulate(self, cases):
        z = self.latents.sample_each(cases.rngs)
        return self.measure(z, cases, z)

    def forward(self, x):
        return x**2


def noisy(draw):
    def simulate(self, cases):
        z = self.latents.sample_each(cases.rngs)
        return Pairs(z, z**2 + 0.05 * draw(cases), latents=z)

    return simulate


class Shared(GaussianNoise):
    def resample(self, clean, generator):
        return clean + 0.05 * torch.randn(3, generator=generator)


def scaled(factor):
    return lambda self, x, y: factor * Problem.log_likelihood(self, x, y)


FAULTY_PROBLEMS = [
    ({"y_shape": (4,)}, "it declares (6, 4)"),
    ({"simulate": noisy(lambda _: 1j)}, "complex values"),
    ({"forward": lambda self, x: (x - 0.5).log()}, "NaN"),
    ({"x": Quantity((3,), bounds=(0, 0.5))}, "Widen the bounds"),
    ({"simulate": noisy(lambda cases: cases.rngs[0].normal(size=3))}, "one noise draw"),
    (
        {"simulate": noisy(lambda _: np.random.default_rng(0).normal(size=3))},
        "share one noise draw",
    ),
    ({"noise": Shared(0.05)}, "a whole batch one noise draw"),
    ({"forward": lambda self, x: x * x.detach()}, "finite differences"),
    ({"log_likelihood": scaled(2)}, "too sharp"),
    ({"log_likelihood": scaled(0.25)}, "too flat"),
    (
        {"latents": type("Tight", (Box,), {"sd": 0.05 / 2**0.5})()},
        "`latents.log_likelihood` is at odds",
    ),
    ({"latents": type("Loose", (Box,), {"sd": 0.1})()}, "too flat"),
]


@pytest.mark.parametrize(("changes", "advice"), FAULTY_PROBLEMS)
def test_a_faulty_problem_is_told_how_to_mend(changes, advice):
    report = cipbench.check(problem=type("Faulty", (Squares,), changes))
    assert advice in str(report) and not report.passed


def test_a_sound_problem_and_the_exit_codes(cli):
    assert cipbench.check(problem=Squares).passed
    assert cli("check --method prior")[0] == 0
    assert cli("check")[0] == 2
