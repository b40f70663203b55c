import json
from pathlib import Path

import psutil
import pytest

import cipbench
from cipbench import InputError
from cipbench.registry import registry
from cipbench.store.records import read_records
from cipbench.suites import cluster
from cipbench.suites.file import read_suite

SUITE = """\
preset: smoke
problems: gaussian
seeds: [0, 1]
methods:
  - gaussian
  - name: csgm
    label: quick
    seeds: [3]
    options: {learning_rate: 1e-4, examples: 2e3, steps: [3, 4]}
"""
TROUBLE = """
import os, signal, time
from pathlib import Path
import numpy as np
import cipbench

class Trouble(cipbench.Method):
    name = "trouble"

    class SampleOptions(cipbench.Options):
        how: str = "none"

    def sample(self, y, draws, rng):
        how = self.sample_options.how
        if how == "raise":
            raise KeyError("oops")
        if how == "hang":
            sum(range(10**15))
        if how == "greed":
            np.ones(2**30)
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "worker":
            with Path("calls").open("a") as calls:
                calls.write(".")
            if len(Path("calls").read_text()) == 9:
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(600)
        return y + rng.standard_normal((draws, *y.shape))
"""


@pytest.fixture(autouse=True)
def own_registry():
    yield
    registry.cache_clear()


def suite(text, **arguments):
    Path("suite.yaml").write_text(text)
    return cipbench.run_suite("suite.yaml", **arguments)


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


def troubled(hows, more=""):
    Path("trouble.py").write_text(TROUBLE)
    methods = f"methods: [{{name: trouble, options: {{how: [{hows}]}}}}]"
    return f"preset: smoke\nproblems: two-moons\nplugins: trouble.py\n{methods}\n{more}"


def test_a_cell_that_breaks_is_recorded_and_the_rest_go_on():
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


def test_a_cluster_gives_the_same_numbers_and_survives_a_killed_worker():
    import torch

    text = troubled("worker", "seeds: [0, 1]\nthreads: 1").replace("}}]", "}}, csgm]")
    remote = suite(text, workers=2, store="remote")
    # The case that was being drawn is drawn again, and no other. A hang would never get here.
    assert len(Path("calls").read_text()) == 2 * 16 + 1
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        local = suite(text, store="local")
    finally:
        torch.set_num_threads(threads)
    assert [r["per_case"] for r in remote] == [r["per_case"] for r in local]
    assert [r["hardware"]["threads"] for r in remote] == [1] * 4
    assert len(read_records(Path("remote"))) == len(read_records(Path("local"))) == 6


def test_joining_a_scheduler_which_listens_only_on_loopback():
    with cluster.connect(2, None, None) as client:
        family = [psutil.Process(), *psutil.Process().children(True)]
        hosts = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
        assert hosts == {"127.0.0.1"}
        [record] = suite(troubled("none"), scheduler=client.scheduler.address, fresh=True)
    assert record["status"] == "ok"
    assert record["hardware"]["threads"] == max(cluster.cpu_count() // 2, 1)
    assert record["reused"]["simulate"] and not record["reused"]["train"]  # fresh, but only once


def test_a_slurm_job_script():
    Path("suite.yaml").write_text(
        SUITE
        + "slurm: {jobs: 2, cores: 8, memory: 16GB, walltime: 2:00:00, gpu: yes, interface: lo}"
    )
    if "lo" not in psutil.net_if_addrs():
        pytest.skip("the loopback interface has another name")
    with cluster.slurm_cluster(read_suite(Path("suite.yaml")).slurm) as slurm:
        script = slurm.job_script()
    for words in ("--cpus-per-task=8", "-t 2:00:00", "--gpus=1", "--nthreads 1"):
        assert words in script
