"""Every phase of a `csgm` run, small and at ten times the pairs, cases or draws."""

import json
import tempfile
from functools import cache

import pytest

from helpers import process

SMALL = {
    "heat": {"pairs": 2000, "cases": 16, "draws": 512},
    "helmholtz": {"pairs": 500, "cases": 4, "draws": 32},
    "ct": {"pairs": 200, "cases": 4, "draws": 8},
}
PHASES = ("simulate", "reference", "train", "sample", "score")


@cache
def measured(problem, grown=None):
    sizes = {key: value * (10 if key == grown else 1) for key, value in SMALL[problem].items()}
    flags = "".join(f" --set problem.{key}={value}" for key, value in sizes.items())
    line = f"run --problem {problem} --method csgm --set csgm.examples=320 --set csgm.batch=8"
    with tempfile.TemporaryDirectory() as store:
        done = process(f"{line}{flags} --split validation --json --store {store}", check=True)
    [record] = json.loads(done.stdout)
    seconds = {phase: record["seconds"][phase] for phase in PHASES}
    return seconds | {"memory": record["peak_memory"]["host"]}


@pytest.mark.parametrize("grown", ["pairs", "cases", "draws"])
@pytest.mark.parametrize("problem", SMALL)
def test_run_scaling(benchmark, problem, grown):
    small, large = measured(problem), benchmark.pedantic(measured, (problem, grown))
    ratios = {name: large[name] / small[name] for name in small}
    if problem != "heat":  # whose validation cases alone have references
        ratios["reference"] = None
    benchmark.extra_info |= {"problem": problem, "from": f"{SMALL[problem][grown]} {grown}"}
    benchmark.extra_info |= ratios
