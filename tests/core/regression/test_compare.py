import copy
import json
from pathlib import Path

import numpy as np
import pytest

import cipbench
from cipbench.regression.evidence import paired_change
from cipbench.store.records import read_records, write_record
from helpers import smoke

SIZES = {"problem.cases": 64, "problem.draws": 128}


class Exact(cipbench.Method):
    name = "exact"

    class SampleOptions(cipbench.Options):
        spread: float = 1.0
        flops: int = 1000

    def sample(self, y, draws, rng):
        self.meter.counts["flops"] += self.sample_options.flops
        return y / 2 + self.sample_options.spread * 0.05**0.5 * rng.standard_normal((draws, 10))


def store(name, seeds, **options):
    settings = SIZES | {f"method.{key}": value for key, value in options.items()}
    records = [smoke("gaussian", Exact, settings, seed=seed) for seed in seeds]
    Path(name).write_text(json.dumps(records))
    return name


def regressions(old, new, **arguments):
    findings = cipbench.compare(old, new, **arguments).findings
    return [finding.measure for finding in findings if finding.verdict == "regression"]


@pytest.mark.parametrize("seeds", [range(5), [0]])
def test_new_seeds_pass_and_real_changes_fail(seeds):
    old = store("old", seeds)
    for seed in range(10, 13):
        assert cipbench.compare(old, store("new", [seed])).verdict == "passed"
    assert {"spread/skill", "std error"} <= set(regressions(old, store("new", [9], spread=0.8)))
    assert regressions(old, store("new", [9], flops=2000)) == ["sample FLOPs"]
    assert regressions(old, "new", effect=1.5) == []
    assert cipbench.compare("new", old).verdict == "passed"


def test_rows_that_go_break_or_never_match(cli):
    store("one", [0])
    assert cli("compare one .cipbench")[0] == 0
    code, out, _ = cli("compare .cipbench one --format markdown")
    assert code == 1 and out.count("the row has gone") == 2 and "|:--" in out
    [record] = read_records(Path("one"))
    broken = record | {"status": "timeout", "fingerprint": None, "id": "b", "created": "3000"}
    write_record(Path(".cipbench"), broken)
    assert regressions("one", ".cipbench") == ["run timeout"]
    smoke("two-moons", "prior", store="other")
    Path("junk").write_text("[1]")
    for new in ("other", "absent", "junk"):
        assert cli(f"compare one {new}")[0] == 2


def test_too_little_evidence_is_inconclusive(cli):
    for name, seed in (("old", 0), ("new", 1)):
        smoke("gaussian", Exact, {"problem.cases": 3, "problem.draws": 3}, seed=seed, store=name)
    code, out, _ = cli("compare old new --json")
    found = json.loads(out)
    assert (code, found["verdict"]) == (0, "inconclusive")
    assert all(f["visible"] > 0.15 for f in found["findings"] if f["verdict"] == "inconclusive")


def test_time_is_judged_only_on_the_same_hardware():
    [old] = read_records(Path(store("old", [0])))
    old["seconds"]["sample"] = 10.0
    new = copy.deepcopy(old)
    new["seconds"]["sample"] = 25.0
    for name, record in {
        "old": old,
        "new": new,
        "far": new | {"hardware": {"cpu": "other"}},
    }.items():
        Path(name).write_text(json.dumps(record))
    assert regressions("old", "new") == ["sample time"]
    assert regressions("old", "far") == regressions("old", "new", times=False) == []


@pytest.mark.parametrize(("seeds", "between"), [(5, 1.0), (5, 0.2), (5, 0.0), (1, 0.0)])
def test_the_false_alarm_rate(seeds, between):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(3000):
        values = 5 * rng.normal(size=16) + rng.normal(size=(seeds + 1, 16))
        values += between * rng.normal(size=(seeds + 1, 1))
        alarms += paired_change(values[1:], values[:1], 0.0).verdict(1e-9, 0.005) == "regression"
    assert alarms <= 30 and (alarms >= 5 or not (between == 1 or seeds == 1))
