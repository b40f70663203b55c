from pathlib import Path

import pytest

import cipbench
from helpers import smoke


def test_a_sweep_of_the_weight_trains_once_and_counts_solves():
    Path("s.yaml").write_text(
        "{preset: smoke, split: validation, problems: heat, methods: [gaussian, "
        "{name: dps, options: {examples: 150000, width: 64, steps: 24, weight: [0, 1]}}]}"
    )
    gaussian, unguided, guided = cipbench.run_suite("s.yaml")
    assert len(list(Path(".cipbench/fits").iterdir())) == 5  # with the prior and two anchors
    solves = guided["counts"]["sample"]
    assert solves["forward_solves"] == solves["adjoint_solves"] == 16 * 64 * 23
    distances = [record["metrics"]["energy_distance"] for record in (guided, gaussian, unguided)]
    assert distances == sorted(distances)


@pytest.mark.parametrize("algorithm", ["fmpe", "npse", "npe"])
def test_sbi_learns_from_the_measurement(algorithm):
    options = {"algorithm": algorithm, "examples": 100_000, "depth": 2, "learning_rate": 5e-3}
    settings = {f"method.{key}": value for key, value in options.items()}
    record = smoke("gaussian", "sbi", settings | {"problem.cases": 4, "problem.draws": 128})
    assert record["status"] == "ok", record["error"]
    assert record["metrics"]["mean_error"] < 0.5  # the prior's is 1
    assert record["metrics"]["std_error"] < 0.3
    assert [path.name for path in Path().iterdir()] == [".cipbench"]
