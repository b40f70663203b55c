"""Every phase of a run, small and at ten times the pairs, cases or draws."""

import json

import pytest

from helpers import process

SMALL = {"pairs": 500, "cases": 4, "draws": 16}


def measured(problem, sizes, store):
    flags = "".join(f" --set problem.{key}={value}" for key, value in sizes.items())
    line = f"run --problem {problem} --method csgm --preset smoke --json --store {store}{flags}"
    [record] = json.loads(process(line, check=True).stdout)
    return {**record["seconds"], "memory": record["peak_memory"]["host"]}


@pytest.mark.parametrize("grown", SMALL)
@pytest.mark.parametrize("problem", ["heat", "helmholtz", "ct"])
def test_ten_times_the_size(benchmark, problem, grown):
    small = measured(problem, SMALL, "small")
    arguments = (problem, SMALL | {grown: 10 * SMALL[grown]}, "large")
    large = benchmark.pedantic(measured, arguments, rounds=1)
    benchmark.extra_info |= {
        name: round(large[name] / small[name], 1) for name in small if small[name]
    }
    print(f"\n{problem}, ten times the {grown}:", benchmark.extra_info)
