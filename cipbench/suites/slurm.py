"""A Dask cluster of Slurm jobs, with one worker in each."""

import re
import subprocess
import time
from typing import Any

from cipbench.suites.file import Slurm
from cipbench.support.errors import InputError, needs_extra

with needs_extra("cluster", "Slurm"):
    from dask_jobqueue.slurm import SLURMCluster, SLURMJob
    from distributed import Security, Status

    from cipbench.suites.servers import Scheduler, Worker

QUEUE_INTERVAL = 30.0  # seconds between questions to squeue, which a whole site shares


class Job(SLURMJob):
    refusal: str | None = None
    joined = False

    async def start(self) -> None:
        """Dask would log a refusal, and wait for the worker for ever."""
        try:
            await super().start()
        except (RuntimeError, OSError, ValueError) as error:
            self.refusal = " ".join(str(error).rpartition("stderr:")[2].split())
            self.status = Status.running  # so that it is not tried again unasked

    async def close(self) -> None:
        await super().close()
        self.status = Status.closed  # which Dask asserts, and its jobs never set

    def is_queued(self) -> bool:
        """Where squeue cannot say, the job is given the benefit of the doubt."""
        try:
            asked = ["squeue", "--noheader", "--jobs", str(self.job_id)]
            answer = subprocess.run(asked, capture_output=True, text=True, timeout=QUEUE_INTERVAL)
        except (OSError, subprocess.TimeoutExpired):
            return True
        return "Invalid job id" not in answer.stderr if answer.returncode else bool(answer.stdout)


class Cluster(SLURMCluster):
    job_cls = Job

    def __init__(self, **options: Any) -> None:
        self._asked = time.monotonic()
        super().__init__(**options)

    def _update_worker_status(self, operation: str, message: Any) -> None:
        for worker in message["workers"].values() if operation == "add" else ():
            if job := self.workers.get(worker["name"]):
                job.joined = True
        super()._update_worker_status(operation, message)

    def require_workers(self) -> None:
        """Replaces jobs whose time is up. Raises where none is running or waiting."""
        if self.worker_spec.keys() - self.workers.keys():
            self.sync(self._correct_state)
        jobs = dict(self.workers)
        if not jobs or any(job.joined for job in jobs.values()):
            return
        accepted = [job for job in jobs.values() if not job.refusal]
        if not accepted:
            raise InputError(f"sbatch refused the job: {next(iter(jobs.values())).refusal}")
        if time.monotonic() - self._asked > QUEUE_INTERVAL:
            self._asked = time.monotonic()
            if not any(job.job_id is None or job.is_queued() for job in accepted):
                raise InputError(
                    f"Slurm job {accepted[0].job_id} ended before its worker reached this machine. "
                    "Its output, slurm-*.out, says why: see `prologue` and `interface`."
                )


def slurm_cluster(slurm: Slurm, security: Security) -> Cluster:
    def asks(flags: str) -> bool:
        return any(re.search(rf"(^|\s)({flags})", line) for line in slurm.directives)

    # Slurm refuses two ways of asking for one thing, so a directive takes the place of ours.
    memory = [f"--mem={slurm.memory}"] * (bool(slurm.memory) and not asks(r"--mem(=| |-per-)"))
    gpu = ["--gpus=1"] * (slurm.gpu and not asks(r"--gpus|-G|--gres[= ]\S*gpu"))
    cluster = Cluster(
        cores=1,  # one cell at a time, on all the cores of its job
        processes=1,
        job_cpu=slurm.cores,
        memory="4GB",  # for Dask's own worker, which only starts the cell's process
        job_directives_skip=["--mem="],
        walltime=slurm.walltime,
        queue=slurm.queue,
        account=slurm.account,
        interface=slurm.interface,
        job_extra_directives=[*memory, *gpu, *slurm.directives],
        job_script_prologue=slurm.prologue,
        security=security,
        scheduler_cls=Scheduler,
        scheduler_options={"dashboard": False},
        worker_extra_args=["--no-dashboard", "--worker-class", f"{Worker.__module__}.Worker"],
    )
    cluster.adapt(maximum_jobs=slurm.jobs)
    return cluster
