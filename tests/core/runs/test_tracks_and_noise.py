"""What a row was told, and rows at other levels of noise."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import poisson

import cipbench
from cipbench import InputError
from cipbench.runs.plan import plan_task
from cipbench_heat import Heat
from cipbench_toy.gaussian import Gaussian, GaussianPosterior
from helpers import made, rows, simulate, smoke


class Plain(cipbench.Method):
    name = "plain"

    def sample(self, y, draws, rng):
        return y / 2 + 0.05**0.5 * rng.standard_normal((draws, 10))


class Blind(Plain):
    def sample(self, y, draws, rng):
        return super().sample(0 * y, draws, rng)


class OnlySaysSo(Plain):
    needs = frozenset({"forward", "latents"})


class SolvesInFit(Plain):
    def fit(self, data, rng):
        self.problem.forward(torch.zeros(1, 10))


class KeepsLatents(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.low = self.problem.latents.low


class TrainsOnLatents(Plain):
    def fit(self, data, rng):
        self.mean = data.latents.mean(0)


TRACKS = {Plain: "pairs", Blind: "control", OnlySaysSo: "pairs", SolvesInFit: "physics"}
TRACKS |= {KeepsLatents: "known-prior", TrainsOnLatents: "known-prior", "mcmc": "known-prior"}
TRACKS |= {"gaussian": "pairs", "shuffled": "control", "prior": "control"}


@pytest.mark.parametrize("method", TRACKS)
def test_a_track_comes_from_what_was_used(method):
    for _ in ("made", "from the store"):
        assert smoke("gaussian", method, {"problem.cases": 2})["track"] == TRACKS[method]


def test_outside_draws_declare_their_track(cli):
    np.save("d.npy", np.random.default_rng(0).normal(size=(16, 20, 10)))
    line = "score d.npy --problem gaussian --preset smoke --name theirs --track "
    assert cli(line + "best")[0] == 2
    code, out, _ = cli(line + "physics")
    assert code == 0 and out.count("gaussian v1") == 1 and "declared its own track" in out
    found = {row["name"]: (row["track"], row["rank"], row["draws"]) for row in rows()}
    assert found == {
        "theirs": ("physics", 1, 20),
        "reference": ("control", None, 64),
        "prior": ("control", None, 64),
    }


@pytest.mark.parametrize("has_reference", [True, False])
def test_rescaling_a_vectors_parameters_changes_no_rank(has_reference):
    def ranks(units):
        class Scaled(GaussianPosterior):
            def __init__(self, y):
                super().__init__(y)
                self.mean, self.std = self.mean * units, self.std * units

        class InUnits(cipbench.Problem):
            name, x, y_shape = "units", Gaussian.x, (10,)

            def simulate(self, cases):
                pairs = Gaussian().simulate(cases)
                return cipbench.Pairs(pairs.x * units, pairs.y)

            if has_reference:

                def reference(self, y):
                    return Scaled(y)

        class Wrong(Plain):
            class SampleOptions(cipbench.Options):
                start: int = 0
                stop: int = 1

            def sample(self, y, draws, rng):
                x = super().sample(y, draws, rng)
                x[:, self.sample_options.start : self.sample_options.stop] += 0.4
                return x * units

        store = f"store-{units[0]}"
        for start, stop in ((0, 1), (1, 5), (1, 10)):
            smoke(InUnits, Wrong, {"method.start": start, "method.stop": stop}, store=store)
        return [(row["name"], row["rank"], row["ranked_by"]) for row in rows(store=store)]

    same = ranks(np.ones(10))
    assert same == ranks(np.array([1e11, *[1e-9] * 9]))
    assert [rank for _, rank, _ in same[:3]] == [1, 2, 3]
    assert same[0][2] == ("excess_crps" if has_reference else "multiscale_crps")


def test_a_sweep_over_test_noise_trains_once_and_the_reference_follows():
    Path("sweep.yaml").write_text(
        "{preset: smoke, methods: gaussian,"
        " problems: {name: gaussian, options: {cases: 48, test_noise_scale: [1, 0.25, 0.5, 2, 4]}}}"
    )
    records = cipbench.run_suite("sweep.yaml")
    assert ["train" in made(record) for record in records] == [True, *[False] * 4]
    assert all(record["metrics"]["excess_crps"] > 0.04 for record in records[1:])
    exact = [row for row in rows() if row["method"] == "reference"]
    assert sorted(row["test_noise_scale"] for row in exact) == [0.25, 0.5, 1, 2, 4]
    assert all(row["metrics"]["spread_skill"] == pytest.approx(1, abs=0.1) for row in exact)
    assert not any(row["warning"] for row in exact)


def test_noise_scale_reaches_training_and_the_density_but_the_test_scale_does_not():
    told, untold = ({f"problem.{name}": 3} for name in ("noise_scale", "test_noise_scale"))
    for method in ("gaussian", "mcmc"):
        assert smoke("gaussian", method, told)["metrics"]["excess_crps"] < 0.04
        assert smoke("gaussian", method, untold)["metrics"]["excess_crps"] > 0.3
    both = cipbench.export("gaussian", preset="smoke", settings=told | untold)
    for split, scale in (("train", 3), ("test", 9)):
        noise = both[f"y_{split}"] - both[f"x_{split}"]
        assert noise.std() == pytest.approx(scale * 0.1**0.5, rel=0.15)


@pytest.mark.parametrize("scale", [0.3, 3])
def test_heats_reference_and_latents_follow_the_noise(scale):
    report = cipbench.check(problem="heat", settings={"problem.noise_scale": scale})
    assert report.passed and "the reference agrees with itself" in report.outcomes, str(report)


def test_scaled_counts_are_those_of_a_lower_dose():
    problem = plan_task("ct", "smoke", {"problem.noise_scale": 2}).problem
    pairs = simulate(problem, 8)
    assert np.std((pairs.y - pairs.y_clean) / pairs.y_clean**0.5) == pytest.approx(2, rel=0.05)
    ours = problem.log_likelihood(torch.tensor(pairs.x), torch.tensor(pairs.y[0])).numpy()
    theirs = poisson.logpmf(pairs.y[0] / 4, pairs.y_clean / 4).sum((1, 2))
    assert ours - ours[0] == pytest.approx(theirs - theirs[0], rel=1e-6)
    dimmer = plan_task("ct", "smoke", {"problem.dose": 0.005}).problem
    assert problem.latents.log_likelihood(pairs.latents, pairs.y[0]) == pytest.approx(
        dimmer.latents.log_likelihood(pairs.latents, pairs.y[0] / 4)
    )


class OwnNoise(Heat):
    def simulate(self, cases):
        return Heat().simulate(cases)  # whatever `self.noise` is

    def reference(self, y):
        return Heat().reference(y)


def test_a_reference_that_cannot_follow_is_absent():
    settings = {"problem.test_noise_scale": 2, "problem.certify": 0}
    assert smoke(OwnNoise, "prior", settings)["metrics"]["excess_crps"] is None
    pairs = cipbench.export(OwnNoise, preset="smoke", settings=settings)
    assert (pairs["y_test"] - pairs["y_test_clean"]).std() == pytest.approx(2, rel=0.05)
    with pytest.raises(InputError, match="at this level of noise"):
        smoke(OwnNoise, "reference", settings)
    with pytest.raises(InputError, match="cannot be scaled"):
        smoke("slcp", "prior", settings)


def test_a_problems_own_option_of_that_name_is_left_to_it():
    class Older(Gaussian):
        class Options(cipbench.ProblemOptions):
            noise_scale: float = 1.0

        def simulate(self, cases):
            pairs = super().simulate(cases)
            return replace(pairs, y=pairs.x + self.options.noise_scale * (pairs.y - pairs.x))

    for scale in (2, 5):
        pairs = cipbench.export(Older, preset="smoke", settings={"problem.noise_scale": scale})
        noise = pairs["y_train"] - pairs["x_train"]
        assert noise.std() == pytest.approx(scale * 0.1**0.5, rel=0.05)


def wrong(**changes):
    class Posterior(GaussianPosterior):
        def __init__(self, y):
            super().__init__(changes.get("gain", 1) * y)
            self.std = changes.get("spread", 1) * self.std

        def yardstick(self, draws, rng):
            return self.sample(draws, rng) + changes.get("apart", 0)

        def moments(self):
            return self.mean + changes.get("mean", 0), changes.get("std", 1) * self.std

    return type("Wrong", (Gaussian,), {"reference": lambda _, y: Posterior(y)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spread": 0.8}, "too narrow or too wide"),
        ({"gain": 1.15}, "The reference "),
        ({"apart": 0.1}, "different distributions"),
        ({"mean": 0.05}, "The mean from"),
        ({"std": 1.1}, "The sd from"),
    ],
)
def test_check_finds_a_wrong_reference(changes, message):
    assert message in " ".join(cipbench.check(problem=wrong(**changes)).failures.values())


def test_a_run_says_above_the_table_that_its_reference_fails():
    smoke(wrong(spread=0.4), "gaussian")
    for form, start in (("table", "rank "), ("markdown", "| rank"), ("latex", "tabular")):
        text = cipbench.leaderboard(format=form)
        assert text.index("Warning: the reference row failed the spread check") < text.index(start)
    assert "Warning: the reference" in cipbench.leaderboard(format="csv")
    assert "Warning: the reference" in cipbench.report("r.html").read_text()
