"""Whole commands in a process of their own, start-up included."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pytest

from helpers import process, smoke
from timing import at_both_sizes

HEAT = "--problem heat --preset smoke --set problem.cases={count}"
ON_CASES = {
    "run": f"run {HEAT} --method gaussian --fresh",
    "sample": f"sample {HEAT} --method gaussian --measurements y.npy --output out.npy",
    "fit": f"fit {HEAT} --method gaussian --output model",
    "export": f"export {HEAT} --output pairs.npz",
    "score": f"score {HEAT} --name mine draws.npy",
    "contrast": "contrast draws.npy --region a.npy --background b.npy --threshold 0",
}
ON_RECORDS = {
    "leaderboard": "leaderboard",
    "report": "report --output report.html",
    "compare": "compare .cipbench .cipbench",
}
FIXED = {
    "list": "list",
    "new": "new method mine",
    "check": "check --method gaussian",
}
NO_BFLOAT16 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}


@pytest.mark.parametrize("name", ON_CASES)
def test_command_on_cases(benchmark, name):
    def work(scale):
        rng, count, mask = np.random.default_rng(0), 16 * scale, np.eye(28, dtype=bool)
        y, draws = rng.normal(size=(count, 28, 28)), rng.random((count, 64, 28, 28), np.float32)
        for file, values in {"y": y, "draws": draws, "a": mask, "b": ~mask}.items():
            np.save(f"{file}.npy", values)
        line = ON_CASES[name].format(count=count)
        store = "" if name == "contrast" else " --store {}"
        return lambda: process(line + store.format(time.monotonic_ns()), check=True)

    at_both_sizes(benchmark, f"{name} command", "16 cases", work, rounds=1)


@pytest.mark.parametrize("name", ON_RECORDS)
def test_command_on_records(benchmark, name):
    record = smoke("heat", "gaussian", {"problem.cases": 64})

    def work(scale):
        for number in range(1000 * scale):
            copy = record | {"id": str(number), "label": f"m{number // 5}", "seed": number % 5}
            Path(f".cipbench/records/{number}.json").write_text(json.dumps(copy))
        return lambda: process(ON_RECORDS[name], check=True)

    at_both_sizes(benchmark, f"{name} command", "1000 records", work, rounds=1)


@pytest.mark.parametrize("name", FIXED)
def test_command_of_one_size(benchmark, name):
    benchmark.pedantic(process, [FIXED[name]], {"check": True})
    benchmark.extra_info |= {"part": f"{name} command", "ms": 1e3 * benchmark.stats["min"]}


@pytest.mark.parametrize("masked", [{}, NO_BFLOAT16], ids=["native", "avx2"])
def test_first_command(benchmark, monkeypatch, masked):
    """The README's `make run`, from an empty store and on every core."""
    for name, value in (masked | {"OMP_NUM_THREADS": str(os.cpu_count())}).items():
        monkeypatch.setenv(name, value)
    line = "run --problem heat --method csgm --json"
    [record] = json.loads(benchmark.pedantic(process, [line], {"check": True}).stdout)
    benchmark.extra_info |= {
        "processor": "limited to AVX2" if masked else "as it is",
        "cores": record["hardware"]["threads"],
        "precision chosen": record["diagnostics"]["precision"],
        "seconds": benchmark.stats["min"],
        "peak GB": record["peak_memory"]["host"] / 1e9,
        "mean error": record["metrics"]["mean_error"],
        "std error": record["metrics"]["std_error"],
    }
