import copy
import json
from pathlib import Path

import numpy as np
import pytest

import cipbench
from cipbench.results.evidence import paired_change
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


SWEPT = """
import numpy as np
import cipbench

class Swept(cipbench.Method):
    name = "swept"

    def fit(self, data, rng):
        self.few = len(data.x) == 100

    def sample(self, y, draws, rng):
        return y / 2 + (FAULT if self.few else 0) + 0.05**0.5 * rng.standard_normal((draws, 10))
"""


@pytest.mark.parametrize("new", ["new", "old"])
@pytest.mark.parametrize(("fault", "found"), [("1", "excess CRPS"), ("1 / 0", "run failed")])
def test_every_cell_of_a_sweep_is_judged(fault, found, new, own_registry):
    Path("suite.yaml").write_text(
        "{preset: smoke, plugins: swept.py, methods: swept,"
        " problems: {name: gaussian, options: {pairs: [100, 1000]}}}"
    )
    Path("swept.py").write_text(SWEPT.replace("FAULT", "0"))
    Path("old.json").write_text(json.dumps(cipbench.run_suite("suite.yaml", store="old")))
    Path("swept.py").write_text(SWEPT.replace("FAULT", fault))
    cipbench.run_suite("suite.yaml", store=new)
    worse = [f for f in cipbench.compare("old.json", new).findings if f.verdict == "regression"]
    assert found in [f.measure for f in worse]
    assert {f.label for f in worse} == {"swept (problem.pairs=100)"}


def test_a_second_option_under_one_label_hides_nothing():
    [old] = read_records(Path(store("old", [0])))
    [broken], [other] = (read_records(Path(store("new", [1], flops=n))) for n in (1000, 999))
    broken["counts"]["sample"]["flops"] *= 2
    Path("new").write_text(json.dumps([broken, other]))
    assert regressions("old", "new") == ["sample FLOPs"]
    # Nor does a copy of the old row, when only the new option was run.
    Path("new").write_text(json.dumps([old, *read_records(Path(store("new", [1], flops=2000)))]))
    assert regressions("old", "new") == ["sample FLOPs"]
    Path("new").write_text(json.dumps([old, other | {"status": "failed", "label": "added"}]))
    assert regressions("old", "new") == ["run failed"]


def test_sampling_is_costed_for_each_draw():
    for name, draws in (("old", 64), ("new", 128)):
        smoke("gaussian", "csgm", {"problem.draws": draws, "method.examples": 256}, store=name)
    [flops] = [f for f in cipbench.compare("old", "new").findings if f.measure == "sample FLOPs"]
    assert flops.verdict == "passed" and flops.new == pytest.approx(flops.old, rel=0.02)


def test_without_times_no_clock_has_a_say():
    findings = []
    for seconds in (0.01, 10):
        for name, seed in (("old", 0), ("new", 1)):
            [record] = read_records(Path(store(name, [seed])))
            record["seconds"]["train"] = seconds
            Path(name).write_text(json.dumps(record))
        findings.append(cipbench.compare("old", "new", times=False).findings)
    assert findings[0] == findings[1]


def test_a_baseline_of_version_0_3_still_matches():
    added = ("training", "inputs", "reads", "files", "score_sources", "random_fit")
    added += ("track", "entries")
    [record] = read_records(Path(store("old", [0])))
    old = {key: value for key, value in record.items() if key not in added} | {"format": 1}
    Path("old").write_text(json.dumps(old))
    assert cipbench.compare("old", store("new", [1])).verdict == "passed"
    assert cipbench.leaderboard(beside=[old | {"label": "earlier"}]).count("gaussian v1") == 1
