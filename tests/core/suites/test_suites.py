import json
import os
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from distributed import LocalCluster, Security
from distributed.comm import connect
from distributed.utils import sync

import cipbench
from cipbench import InputError
from cipbench.store.records import read_records
from cipbench.suites import cluster
from cipbench.suites.file import read_suite
from helpers import rows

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
        if how == "full":
            raise OSError(28, "No space left on device")
        if how == "hang":
            Path("hanging").touch()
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


pytestmark = pytest.mark.usefixtures("own_registry")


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


def listening():
    family = [psutil.Process(), *psutil.Process().children(True)]
    return {c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"}


def require_closed_to_strangers(client, more_ports=frozenset()):
    """Each port is one of Dask's own, so none is for HTTP, and wants this run's credentials."""
    workers = client.scheduler_info()["workers"]
    known = [client.scheduler.address, *workers, *(one["nanny"] for one in workers.values())]
    ports = {address.port for address in listening()} | more_ports
    assert {f"tls://127.0.0.1:{port}" for port in ports} == set(known)
    for address in known:
        with pytest.raises(OSError):
            sync(
                client.loop,
                connect,
                address,
                0.2,
                **Security.temporary().get_connection_args("client"),
            )


def test_a_local_cluster_is_closed_to_strangers():
    with cluster.connect(1, None, None, Path("store")) as client:
        require_closed_to_strangers(client)
        assert {address.ip for address in listening()} == {"127.0.0.1"}


def test_joining_a_scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, protocol="tcp", **options) as own:
        [record] = suite(troubled("none"), scheduler=own.scheduler_address, fresh=True)
    assert record["status"] == "ok"
    assert record["hardware"]["threads"] == max(cluster.cpu_count() // 2, 1)
    assert record["reused"]["simulate"] and not record["reused"]["train"]  # fresh, but only once


@pytest.fixture
def slurm(monkeypatch):
    """Stand-ins for `sbatch` and `scancel`, which run a job on this machine's loopback."""
    if "lo" not in psutil.net_if_addrs():
        pytest.skip("the loopback interface has another name")
    scripts = {
        "sbatch": 'cp "$1" job.sh; setsid bash -c "$(cat "$1")" >> job.log 2>&1 & echo $!',
        "scancel": 'kill -- "-$1"',
    }
    Path("bin").mkdir()
    for name, script in scripts.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    return "slurm: {jobs: 1, cores: 8, memory: 16GB, walltime: 2:00:00, gpu: yes, interface: lo}"


def test_slurm_jobs_are_closed_to_strangers(slurm):
    Path("suite.yaml").write_text(SUITE + slurm)
    with cluster.connect(None, None, read_suite(Path("suite.yaml")).slurm, Path("store")) as client:
        worker = psutil.Process(client.submit(os.getpid).result())
        ports = {
            c.laddr.port
            for p in (worker, worker.parent())
            for c in p.net_connections()
            if c.status == "LISTEN"
        }
        require_closed_to_strangers(client, ports)
        secrets = [file for file in Path("store").rglob("*") if file.is_file()]
        assert secrets and all(file.stat().st_mode & 0o077 == 0 for file in secrets)
    assert not list(Path("store").iterdir())
    for words in ("--cpus-per-task=8", "-t 2:00:00", "--gpus=1", "--nthreads 1"):
        assert words in Path("job.sh").read_text()
