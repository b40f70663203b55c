"""The parts around a model are options of every learned method, and tables show them."""

import numpy as np
import pytest

import cipbench
from cipbench import InputError
from helpers import made, rows, smoke

BRIEF = {"problem.cases": 2, "problem.draws": 4, "method.examples": 64, "method.batch": 8}


@pytest.mark.parametrize("method", ["csgm", "cwgan", "cgan", "direct", "csgm-ncsn"])
def test_every_method_takes_every_part(method):
    parts = {"mean_network": 0.5, "spread_bands": 2, "mask_layers": 2, "block_loss": 3.0}
    parts |= {"representation": "logarithmic", "network": "unet", "width": 4}
    settings = BRIEF | {f"method.{key}": value for key, value in parts.items()}
    x = np.exp(np.random.default_rng(0).normal(size=(40, 8, 8)))
    np.savez("p.npz", x=x, y=np.log(x))
    record = smoke("pairs", method, settings | {"problem.path": "p.npz"})
    assert record["status"] == "ok", record["error"]
    assert record["diagnostics"]["architecture"] == (
        "U-Net, representation=logarithmic, mean_network=0.5, spread_bands=2, mask_layers=2, "
        "block_loss=3"
    )


def test_a_conditional_model_learns_a_stationary_field_from_crops():
    x, noise = np.random.default_rng(0).normal(size=(2, 200, 16, 16))
    np.savez("p.npz", x=x, y=x + 0.1 * noise)
    options = {"representation": "stationary", "crop": 8, "examples": 8000, "batch": 32, "width": 8}
    settings = BRIEF | {f"method.{key}": value for key, value in options.items()}
    assert smoke("pairs", "direct", settings | {"problem.path": "p.npz"})["metrics"]["nrmse"] < 0.3


@pytest.mark.parametrize(("problem", "method"), [("gaussian", "csgm"), ("heat", "direct")])
def test_a_mean_network_and_its_spread_with_a_dense_network(problem, method):
    settings = {"method.mean_network": 0.9, "method.examples": 40_000, "problem.cases": 64}
    metrics = smoke(problem, method, settings, split="validation")["metrics"]
    assert metrics["mean_error"] < 0.3 and metrics["spread_skill"] == pytest.approx(1, abs=0.12)


def test_the_table_says_when_fewer_pairs_change_the_architecture():
    for pairs, words in ((1000, "dense network, representation=subspace"), (100, "U-Net, repr")):
        record = smoke("heat", "csgm", BRIEF | {"problem.pairs": pairs})
        for form in ("table", "markdown", "latex", "csv", "json"):
            assert words in cipbench.leaderboard(beside=[record], format=form)
    fixed = {"problem.pairs": 100, "method.representation": "subspace"}
    smoke("heat", "csgm", BRIEF | fixed, label="fixed")
    built = {row["label"]: row["architecture"] for row in rows(beside=[record])}
    assert built["fixed"] != built["csgm"] and built["prior"] is None


def test_former_names_are_the_same_options():
    smoke("gaussian", "csgm", BRIEF | {"method.mean_network": 0.5, "method.budget_scale": 2})
    assert not made(smoke("gaussian", "csgm", BRIEF | {"method.centre": 0.5, "method.effort": 2}))


@pytest.mark.parametrize(
    ("problem", "method", "options", "message"),
    [
        ("heat", "csgm", {"representation": "logarithmic"}, "positive x"),
        ("heat", "csgm", {"representation": "subspace", "network": "unet"}, "needs a field"),
        ("gaussian", "csgm", {"representation": "residual"}, "on the grid of x"),
        ("gaussian", "csgm", {"representation": "stationary"}, "Crops need a U-Net"),
        ("gaussian", "dps", {"mean_network": 0.5}, "does not see y"),
        ("gaussian", "dps", {"prior": "csgm"}, "needs a DiffusionPrior"),
        ("gaussian", "dps", {"wieght": 1}, "Did you mean 'weight'"),
    ],
)
def test_parts_that_do_not_fit(problem, method, options, message):
    with pytest.raises(InputError, match=message):
        smoke(problem, method, {f"method.{key}": value for key, value in options.items()})
