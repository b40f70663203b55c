"""Spreads cells over a Dask cluster. Each still runs in a child process of its worker."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from cipbench.store.entries import last_progress
from cipbench.suites.child import Setting, run_in_child
from cipbench.suites.file import Slurm
from cipbench.suites.jobs import Job
from cipbench.support.errors import InputError, describe, needs_extra
from cipbench.support.files import sweep, unfinished

with needs_extra("cluster", "A cluster"):
    from dask.system import cpu_count
    from distributed import Client, KilledWorker, Security, SpecCluster, get_worker, wait

    from cipbench.suites.servers import Nanny, Scheduler

LOOPBACK = "127.0.0.1"
LOST = "Four workers in a row ended before it stored anything. Give it more walltime or memory."
POLL = 1.0  # seconds between looks at whether the cluster can still get workers
PATIENCE = 60  # seconds, for a scheduler to answer and to have a worker


@contextmanager
def connect(
    workers: int | None, scheduler: str | None, slurm: Slurm | None, store: Path
) -> Iterator[Client]:
    """Whoever can talk to a cluster can run code on it. So those that start here speak only TLS,
    with credentials that are made for this run."""
    with ExitStack() as stack:
        target: Any = scheduler
        if workers:
            target = stack.enter_context(local_cluster(workers))
        elif slurm and not scheduler:
            from cipbench.suites.slurm import slurm_cluster

            sweep(store)  # which the jobs share, and where they find their credentials
            secrets = stack.enter_context(unfinished(store.absolute()))
            target = stack.enter_context(slurm_cluster(slurm, _credentials(secrets)))
        try:
            client = stack.enter_context(Client(target, timeout=PATIENCE / 6))
            if scheduler:
                client.wait_for_workers(1, timeout=PATIENCE)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot use the Dask scheduler {target}: {error}") from error
        yield client


def local_cluster(workers: int) -> SpecCluster:
    shared = {"host": LOOPBACK, "protocol": "tls", "security": (security := _credentials())}
    worker = {
        "cls": Nanny,
        "options": shared | {"nthreads": 1, "memory_limit": 0, "silence_logs": 50},
    }
    return SpecCluster(
        workers=dict.fromkeys(range(workers), worker),
        scheduler={"cls": Scheduler, "options": shared | {"port": 0, "dashboard": False}},
        security=security,
        silence_logs=50,
    )


def _credentials(folder: Path | None = None) -> Security:
    """A new key and certificate: in memory, or in files in `folder` that only the user can read."""
    with needs_extra("cluster", "A cluster"):
        import cryptography  # noqa: F401

    made: Any = Security.temporary()
    if folder is None:
        return made
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    for file, text in ((key, made.tls_client_key), (certificate, made.tls_client_cert)):
        file.touch(mode=0o600)
        file.write_text(text)
    files = {
        f"tls_{role}_{part}": str(file)
        for role in ("client", "scheduler", "worker")
        for part, file in (("key", key), ("cert", certificate))
    }
    return Security(require_encryption=True, tls_ca_file=str(certificate), **files)


def share_of_cores(client: Client) -> int:
    """For each cell, on the host where the workers are most crowded."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    slots: Counter[str] = Counter()
    for worker in workers.values():
        slots[worker["host"]] += worker["nthreads"]
    cores = client.run(cpu_count, workers=list(workers))
    return max(min(cores[name] // slots[worker["host"]] for name, worker in workers.items()), 1)


def visible_gpus(count: int) -> list[str]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


def outcomes(
    client: Client, tables: Sequence[Sequence[Job]], setting: Setting, gpus: list[str]
) -> Iterator[tuple[Job, dict[str, Any]]]:
    """As they finish. Dask hands a dead worker's cell to another, where it resumes. It gives up at
    the fourth, but a cell goes on for as long as its workers get something stored."""
    running: dict[Any, tuple[Job, Sequence[Job], int]] = {}
    progress = last_progress(store := Path(setting.folder, setting.store))

    def start(job: Job, followers: Sequence[Job] = ()) -> None:
        running[client.submit(_work, job, setting, gpus, pure=False)] = job, followers, progress

    for first, *rest in tables:
        # An anchor makes the table's data, so that the rest do not spend their limit waiting.
        for job in [first] if first.anchor else [first, *rest]:
            start(job, rest if first.anchor else ())
    while running:
        with suppress(TimeoutError):
            wait(list(running), POLL, "FIRST_COMPLETED")
        getattr(client.cluster, "require_workers", lambda: None)()
        for future in [future for future in running if future.done()]:
            job, followers, before = running.pop(future)
            try:
                outcome = future.result()
            except Exception as error:
                if isinstance(error, KilledWorker) and (progress := last_progress(store)) > before:
                    start(job, followers)
                    continue
                cause = LOST if isinstance(error, KilledWorker) else describe(error)
                outcome = {"status": "failed", "error": cause}
            for follower in followers:
                start(follower)
            yield job, outcome


def _work(job: Job, setting: Setting, gpus: list[str], *_: object) -> dict[str, Any]:
    """A local cluster names its workers by number, and a restarted one keeps its name."""
    return run_in_child(job, setting, gpus[int(str(get_worker().name))] if gpus else None)
