"""The score models' curves, ablations and rows on real scans, and the GANs' trials."""

import pytest

import cipbench
from cipbench.results.ranking import heading
from helpers import ROOT
from timing import describe_row

STORE = ROOT / ".cipbench/learned"
PROBLEMS = ("heat", "darcy", "helmholtz", "ct")
EVALUATIONS, SOLVES = "network evaluations a draw", "solves a draw"
PAIRS, NOISE = "training pairs", "test noise, over training noise"
POINTS = [
    *((EVALUATIONS, "csgm", steps) for steps in (2, 4, 8, 16, 64)),
    *((EVALUATIONS, "mmps", steps) for steps in (4, 8, 16, 64)),
    *((EVALUATIONS, "dps", steps) for steps in (16, 64, 256)),
    *((SOLVES, "mmps", steps) for steps in (4, 8, 16, 64)),
    *((SOLVES, "dps", steps) for steps in (16, 64, 256)),
    *((PAIRS, method, pairs) for method in ("csgm", "gaussian") for pairs in (1000, 3000, 10000)),
    *((NOISE, method, scale) for method in ("csgm", "mmps") for scale in (0.5, 1, 1.5, 2)),
]
PLAIN_MEAN = {"mean_loss": "squares", "local_scale": False, "spread_bands": 1, "mask_layers": 0}
BRIEFLY = {"seconds": 30, "regions": 0}  # too short a time to calibrate regions in
UNTUNED = {"mean_network": None, "steps": None}  # Darcy's preset would drop the mean network
ADDITIONS = {
    "x itself": ("csgm", {"representation": "standard", "network": "unet", "mean_network": 0}),
    "+ representation": ("csgm", {"mean_network": 0}),
    "+ mean network": ("csgm", PLAIN_MEAN),
    "+ its other parts": ("csgm", {}),
    "+ physics": ("csgm-physics", {"stages": 3}),
}
ABLATIONS = [
    (p, name)
    for p in PROBLEMS
    for name in ADDITIONS
    if p != "heat" or ("mean" not in name and "parts" not in name)
]


def run(benchmark, problem, method, options, sizes, split="test"):
    settings = {f"method.{key}": value for key, value in options.items()}
    settings |= {f"problem.{key}": value for key, value in sizes.items()}
    arguments = {"settings": settings, "store": STORE, "split": split}
    [record] = benchmark.pedantic(cipbench.run, (problem, method), arguments)
    assert record["status"] == "ok", record["error"]
    return record


def named(record, scores):
    return {heading(score): record["metrics"][score] for score in scores}


@pytest.mark.parametrize(("against", "method", "value"), POINTS)
def test_curves(benchmark, against, method, value):
    sizes = {"cases": 32, "draws": 32}
    sizes |= {PAIRS: {"pairs": value}, NOISE: {"test_noise_scale": value}}.get(against, {})
    options = {"steps": value} if against in (EVALUATIONS, SOLVES) else {}
    line = describe_row(run(benchmark, "heat", method, options, sizes, "validation"), method)
    at = {EVALUATIONS: line["evaluations a draw"], SOLVES: line[SOLVES]}.get(against, value)
    benchmark.extra_info |= {"against": against, "at": at}
    benchmark.extra_info |= {key: line[key] for key in ("method", "excess CRPS", "standard error")}


@pytest.mark.parametrize("method", ["fbp", "csgm", "csgm-physics"])
def test_held_out_patients(benchmark, check_data, method):
    """With 19 draws, the 90% interval runs from the least to the greatest."""
    sizes = {"cases": 200, "draws": 19, "certify": 0, "scans": str(check_data / "ct-cohort")}
    record = run(benchmark, "ct", method, {}, sizes)
    covered = [one for one in record["per_case"]["contrast_coverage"] if one is not None]
    benchmark.extra_info |= {
        "slices": "held-out patients",
        "method": method,
        "HU in the body": record["metrics"]["rmse_hu"],
        "excess misfit": record["metrics"]["excess_misfit"],
        "covered": f"{round(sum(covered))} of {len(covered)}",
        "coverage": record["metrics"]["contrast_coverage"],
        "train s": record["seconds"]["train"],
    }


@pytest.mark.parametrize(("problem", "addition"), ABLATIONS)
def test_ablation(benchmark, problem, addition):
    method, options = ADDITIONS[addition]
    sizes = {"cases": 32 if problem == "heat" else 8, "draws": 16, "certify": 0}
    record = run(benchmark, problem, method, UNTUNED | options | BRIEFLY, sizes, "validation")
    scores = ("multiscale_crps", "excess_misfit", "nrmse", "spread_skill")
    benchmark.extra_info |= {"problem": problem, "model": addition} | named(record, scores)
    benchmark.extra_info["train s"] = record["seconds"]["train"]


@pytest.mark.parametrize("pilots", [0, 16])
@pytest.mark.parametrize("method", ["cgan", "cwgan"])
@pytest.mark.parametrize("problem", ["helmholtz", "ct"])
def test_gan_trials(benchmark, problem, method, pilots):
    options = BRIEFLY | {"pilots": pilots, "mean_network": 0.5}
    sizes = {"cases": 8, "draws": 16, "certify": 0}
    record = run(benchmark, problem, method, options, sizes, "validation")
    benchmark.extra_info |= {"problem": problem, "method": method, "pilots": pilots}
    benchmark.extra_info |= named(record, ("multiscale_crps", "spread_skill"))
