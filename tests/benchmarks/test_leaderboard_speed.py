"""The whole `leaderboard` command on a large store of real records."""

import json
from pathlib import Path

import pytest

from helpers import process, smoke


@pytest.mark.parametrize(("labels", "seeds"), [(200, 5), (2000, 5), (10_000, 1)])
def test_a_large_store(benchmark, labels, seeds):
    record = smoke("heat", "gaussian", {"problem.cases": 64})
    for number in range(labels * seeds):
        copy = record | {"id": str(number), "label": f"m{number // seeds}", "seed": number % seeds}
        Path(f".cipbench/records/{number}.json").write_text(json.dumps(copy))
    done = benchmark.pedantic(process, ["leaderboard"], rounds=1)
    assert done.stdout.count("\n") > labels
