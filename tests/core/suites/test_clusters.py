import os
import re
from pathlib import Path

import dask
import psutil
import pytest
import torch
from distributed import LocalCluster, Security
from distributed.comm import connect
from distributed.utils import sync

from cipbench import InputError
from cipbench.store.records import read_records
from cipbench.suites import cluster
from cipbench.suites.file import read_suite
from suite_files import SUITE, suite, troubled

pytestmark = pytest.mark.usefixtures("own_registry")


def test_a_cluster_gives_the_same_numbers_and_survives_a_killed_worker():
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
        "squeue": 'ps -o stat= -p "$3" | grep -v Z || true',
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


@pytest.mark.parametrize(
    ("given", "lines"),
    [
        ("memory: 32000", ["--mem=32000M"]),
        ("memory: 32GB, gpu: yes", ["--mem=32768M", "--gpus=1"]),
        ("memory: 1.5g", ["--mem=1536M"]),
        ("memory: 8GB, directives: --mem-per-cpu=4G", ["--mem-per-cpu=4G"]),
        ("gpu: yes, directives: '--gres=gpu:a100:1'", ["--gres=gpu:a100:1"]),
    ],
)
def test_a_job_asks_for_each_thing_once_and_in_slurms_units(given, lines, slurm):
    Path("suite.yaml").write_text(f"{SUITE}slurm: {{jobs: 1, cores: 2, interface: lo, {given}}}")
    with cluster.connect(None, None, read_suite(Path("suite.yaml")).slurm, Path("store")) as client:
        assert re.findall(r"#SBATCH (--(?:mem|g).*)", client.cluster.job_script()) == lines


@pytest.mark.parametrize(
    ("sbatch", "message"),
    [
        ("echo 'sbatch: error: invalid partition' >&2; exit 1", "refused.*invalid partition"),
        ("true & echo $!", "ended before its worker reached"),
    ],
)
def test_a_job_that_gives_no_worker_ends_the_command(sbatch, message, slurm, monkeypatch):
    monkeypatch.setattr("cipbench.suites.slurm.QUEUE_INTERVAL", 1)
    Path("bin/sbatch").write_text(f"#!/bin/bash\n{sbatch}\n")
    with pytest.raises(InputError, match=message):
        suite(troubled("none", slurm))


@pytest.mark.parametrize(("how", "status"), [("walltime", "ok"), ("stuck", "failed")])
def test_a_cell_outlives_any_number_of_jobs_while_it_gets_on(how, status, slurm):
    text = troubled(how, slurm.replace("cores: 8", "cores: 1")).replace("two-moons", "gaussian")
    # Dask then gives up at the first lost worker, as it otherwise does at the fourth.
    hasty = {"deploy.lost-worker-timeout": "0.1s", "scheduler.allowed-failures": 0}
    with dask.config.set({f"distributed.{key}": value for key, value in hasty.items()}):
        [record] = suite(text)
    assert record["status"] == status, record["error"]
    assert len(Path("ended").read_text()) == 2


def test_a_login_node_needs_no_gpu(monkeypatch):
    asked = []

    def child(job, setting, gpu):
        asked.append(setting.device)
        return {"status": "failed", "error": "no node"}

    monkeypatch.setattr(cluster, "run_in_child", child)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=1, protocol="tcp", **options) as own:
        suite(troubled("none"), scheduler=own.scheduler_address, device="cuda")
    assert set(asked) == {"cuda"}
