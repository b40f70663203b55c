"""The records and fits that ship with the package."""

import copy
from collections import Counter
from importlib.metadata import version

import numpy as np
import pytest

import cipbench
from cipbench.results.identity import identify, problem_options
from cipbench.store import published
from cipbench.store.records import read_records, write_record
from helpers import ROOT
from publish import findings, ship
from publish.sources import PROBLEMS, Sources

RECORDS = read_records(published.FOLDER)
CASES = 3


def faults(records):
    """Of each record that may not be published."""
    tables = Counter(one.table for one in identify(records))
    found = []
    for record, identity in zip(records, identify(records), strict=True):
        held = {
            "failed": record["status"] == "ok",
            "another version": record["versions"]["cipbench"] == version("cipbench"),
            "other cases": record["split"] == "test" and tables[identity.table] > 1,
        }
        found += [(record["id"], fault) for fault, holds in held.items() if not holds]
    return found


def test_every_record_is_a_finished_test_run_of_this_version():
    assert {record["problem"] for record in RECORDS} >= set(PROBLEMS)
    assert faults(RECORDS) == []


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda record: record["versions"].update(cipbench="0.3.0"), "another version"),
        (lambda record: record.update(status="failed"), "failed"),
        (lambda record: record.update(fingerprint="0" * 16), "other cases"),
    ],
)
def test_a_record_that_does_not_belong_is_found(change, fault):
    change(odd := copy.deepcopy(RECORDS[-1]))
    assert faults([*RECORDS[:-1], odd]) == [(odd["id"], fault)]


def test_each_cell_of_the_suite_has_one_record_or_is_listed_as_lacking():
    sources = Sources()
    lacking = {line["problem"]: line["not yet run"] for line in findings.lacking(sources)}
    main = [
        r for name in PROBLEMS for row in sources.published.of(name)[0].rows for r in row.records
    ]
    have = Counter((r["problem"], r["label"], r["seed"]) for r in main if r["preset"] == "cpu")
    for cell in cipbench.plan_suite(ROOT / "baselines/suites/cpu.yaml"):
        listed = [one.split()[0] for one in lacking.get(cell["problem"], "-").split(", ")]
        count = have[cell["problem"], cell["label"], cell["seed"]]
        assert count == 1 or (count == 0 and cell["label"] in listed), cell


def test_the_records_that_bring_a_fit_are_those_of_the_published_fits():
    bringing = [(r["problem"], r["method"]) for r in RECORDS if ship.brings_its_fit(r)]
    assert sorted(bringing) == sorted(published.fits())


@pytest.mark.parametrize(
    ("method", "factor", "replaced"),
    [("reference", 1, True), ("reference", 0.5, False), ("csgm", 0.5, True)],
)
def test_a_newer_record_is_shipped_unless_it_is_a_smaller_control(method, factor, replaced):
    old = next(record for record in RECORDS if record["method"] == method)
    new = copy.deepcopy(old) | {"created": "9999"}
    new["options"]["problem"]["draws"] *= factor
    assert ship.cell_of(new) == ship.cell_of(old)
    assert (ship.replaces(new, old), ship.replaces(old, old)) == (replaced, False)


@pytest.mark.parametrize(
    ("method", "change", "shipped"),
    [
        ("mmps", {"model": {"name": "published", "method": "diffusion-prior"}}, True),
        ("mmps", {"model": {"name": "mine", "method": "diffusion-prior"}}, False),
        ("csgm", {"model": {"name": "published", "method": "csgm"}}, False),
        ("csgm", {"seed": 1}, True),
        ("reference", {"seed": 1}, False),
    ],
)
def test_only_what_adds_a_repeatable_result_is_shipped(method, change, shipped):
    record = next(record for record in RECORDS if record["method"] == method)
    assert ship.replaces(record | change, None) == shipped


@pytest.mark.parametrize("suffix", ["", "-other"])
def test_shipping_a_cell_again_leaves_its_newest_record(suffix, tmp_path, monkeypatch):
    """The same work, asked for again, has the same id."""
    old = next(record for record in RECORDS if record["method"] == "reference")
    new = old | {"id": old["id"] + suffix, "created": "9999-01-01T00:00:00+00:00"}
    monkeypatch.setattr(published, "FOLDER", tmp_path / "published")
    write_record(published.FOLDER, old)
    write_record(tmp_path / "store", new)
    ship.ship(tmp_path / "store")
    assert [record["created"] for record in read_records(published.FOLDER)] == [new["created"]]


@pytest.mark.parametrize(("problem", "method"), sorted(published.fits()))
def test_a_published_fit_gives_its_records_scores(problem, method):
    """The draws are the same but for rounding, which differs between processors."""
    [record] = (
        row.finished[0] for row in Sources().published.of(problem)[0].rows if row.name == method
    )
    draws = problem_options(record)["draws"]
    settings = {"problem.cases": CASES, "problem.draws": draws, "problem.certify": 0}
    [again] = cipbench.run(problem, method, model="published", settings=settings)
    assert again["seconds"]["train"] == record["seconds"]["train"]
    for score in ("crps", "nrmse", "spread"):
        np.testing.assert_allclose(
            again["per_case"][score], record["per_case"][score][:CASES], 0.03, err_msg=score
        )
