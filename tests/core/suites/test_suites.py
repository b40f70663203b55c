import json
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import cipbench
from cipbench import InputError
from cipbench.suites.file import read_suite
from helpers import DATA, rows
from suite_files import SUITE, suite, troubled

pytestmark = pytest.mark.usefixtures("own_registry")


def test_cells_sweeps_and_a_dry_run(cli):
    Path("suite.yaml").write_bytes(b"\xef\xbb\xbf" + SUITE.replace("\n", "\r\n").encode())
    assert "4 cells, 4 with work to do" in cli("run suite.yaml --dry-run")[1]
    assert not Path(".cipbench").exists()
    code, out, _ = cli("run suite.yaml --json")
    records = json.loads(out)
    assert code == 0
    labels = [("gaussian", 0), ("gaussian", 1), ("quick steps=3", 3), ("quick steps=4", 3)]
    assert [(record["label"], record["seed"]) for record in records] == labels
    assert records[2]["options"]["fit"]["learning_rate"] == 1e-4
    assert [len(list(Path(".cipbench", kind).iterdir())) for kind in ("data", "references")] == [
        2,
        1,
    ]
    assert (
        len(list(Path(".cipbench/fits").iterdir())) == 5
    )  # with two anchors; the sweep shares one
    Path("suite.yaml").write_text(SUITE.replace("[3, 4]", "[3, 5]"))
    cells = json.loads(cli("run suite.yaml --dry-run --json")[1])
    assert [cell["stored"][-1] for cell in cells] == ["score", "score", "score", "train"]
    assert [cell["seed"] for cell in cipbench.plan_suite("suite.yaml", seeds=[9])] == [9] * 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds: [0", "seed: [0", "Unknown key 'seed'. Did you mean 'seeds'"),
        ("label", "lable", r"methods\[1\]: Unknown key 'lable'. Did you mean 'label'"),
        ("steps", "step", "'step'. Did you mean 'steps'"),
        ("csgm", "cgsm", "Did you mean 'csgm'"),
        ("smoke", "smok", "Did you mean 'smoke'"),
        ("[0, 1]", "[0, one]", r"seeds\[1\]: Input should be a valid integer"),
        ("[3, 4]", "[3, 1]", r"csgm\.steps=1"),
        ("seeds: [3]", "label: again", "line 8: the key 'label' is repeated"),
        ("- gaussian", "- fbp", "cannot run on 'gaussian'.*`problems`"),
        ("- gaussian", "- gaussian\n  - gaussian", "Add a `label`"),
        ("problems: gaussian\n", "", "problems: Field required"),
        ("[0, 1]", "[0, 1", "line 4"),
        (SUITE, "", "Expected the keys"),
    ],
)
def test_a_mistake_is_named_before_any_work(old, new, message):
    with pytest.raises(InputError, match=message):
        suite(SUITE.replace(old, new))
    assert not Path(".cipbench").exists()


@pytest.fixture
def hangs_time_out(monkeypatch):
    """In place of a clock: the limit is up when, and only when, a cell has begun to hang."""

    def wait(child, timeout=None, wait=subprocess.Popen.wait):
        while timeout and child.poll() is None:
            if Path("hanging").exists():
                Path("hanging").unlink()
                raise subprocess.TimeoutExpired(child.args, timeout)
            time.sleep(0.01)
        return wait(child)

    monkeypatch.setattr(subprocess.Popen, "wait", wait)


def test_a_cell_that_breaks_is_recorded_and_the_rest_go_on(hangs_time_out):
    records = suite(troubled("raise, hang, greed, killed, none", "timeout: 15\nmemory: 3GB"))
    assert [r["status"] for r in records] == ["failed", "timeout", "failed", "failed", "ok"]
    for record, words in zip(
        records, ["oops", "after 15 s", "Out of memory", "SIGKILL"], strict=False
    ):
        assert words in record["error"]
    tables = cipbench.leaderboard()
    assert "RUN TIMEOUT" in tables and tables.count("two-moons v1") == 1
    assert not [
        c for c in psutil.Process().children(True) if "suites.child" in " ".join(c.cmdline())
    ]
    assert [r["status"] for r in suite(troubled("raise, none"))] == ["failed", "ok"]


def test_a_timeout_hides_no_stored_result():
    suite(troubled("none"))
    before = rows()
    assert [r["status"] for r in suite(troubled("none", "timeout: 1e-6"))] == ["timeout"]
    for old, new in zip(before, rows(), strict=True):
        assert new == old | {"flags": new["flags"]} and "a rerun did not finish" in new["flags"]


@pytest.mark.parametrize("apart", ["", "timeout: 1000"])
def test_a_full_disk_stops_the_suite(apart):
    with pytest.raises(OSError, match="No space"):
        suite(troubled("full, none", apart))
    assert {row["label"] for row in rows()} == {"reference", "prior"}


@pytest.mark.parametrize(
    "text",
    [
        "problems: " + "[" * 5000 + "]" * 5000,
        "problems: &a [*a]",
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
    ],
    ids=["deep", "endless", "aliases"],
)
def test_a_suite_that_is_too_deep_or_too_wide(text):
    with pytest.raises(InputError, match="may nest 32 deep"):
        suite(text)


@pytest.mark.parametrize(
    "key", ["queue", "account", "walltime", "memory", "interface", "directives"]
)
def test_a_slurm_value_adds_no_line_to_the_job_script(key):
    slurm = {"jobs": 1, "cores": 1, "memory": "1GB", key: "a\necho b"}
    Path("suite.yaml").write_text(f"{SUITE}slurm: {json.dumps(slurm)}")
    with pytest.raises(InputError, match=f"slurm.{key}.*job script"):
        read_suite(Path("suite.yaml"))


def test_yaml_merges_and_a_range_for_each_parameter():
    cells = cipbench.plan_suite(DATA / "inputs/merge.yaml")
    assert [cell["settings"] for cell in cells] == [
        {"method.learning_rate": "1e-3"},
        {"method.learning_rate": "1e-3", "method.steps": "4"},
    ]
    np.savez("p.npz", x=np.random.default_rng(0).random((40, 2)), y=np.arange(40))
    entry = "{name: pairs, options: {path: p.npz, bounds: [[0, 1], [-1, 2]]}}"
    assert len(suite(f"preset: smoke\nproblems: [{entry}]\nmethods: prior")) == 1
