"""One cell in a process of its own, which can be stopped and whose death harms nothing."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cipbench.suites.jobs import Job
from cipbench.support.process import THREAD_COUNTS

DISK_FULL = os.EX_CANTCREAT  # a child's exit code


@dataclass(frozen=True)
class Setting:
    """What all the cells of a suite share."""

    folder: str
    store: str
    plugins: list[str]
    device: str
    threads: int
    timeout: float | None
    memory: int | None
    token: str | None


def run_in_child(job: Job, setting: Setting, gpu: str | None = None) -> dict[str, Any]:
    """The `record`; or the `status` and `error` of a child that gave none; or the arguments of the
    OSError of a `disk` that took no more."""
    environment = os.environ | dict.fromkeys(THREAD_COUNTS, str(setting.threads))
    environment |= {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
    with TemporaryDirectory() as folder:
        result = Path(folder, "record.json")
        request = json.dumps([asdict(job), asdict(setting), str(result)])
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, request],
            stdin=subprocess.PIPE,
            stdout=2,  # stdout is for the records alone
            cwd=setting.folder,
            env=environment,
            start_new_session=True,
        ) as child:
            try:
                code = child.wait(setting.timeout)
            except subprocess.TimeoutExpired:
                return {"status": "timeout", "error": f"Stopped after {setting.timeout:g} s."}
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        if result.exists():
            return dict(json.loads(result.read_bytes()))
    if code == DISK_FULL:
        return {"disk": [errno.ENOSPC, os.strerror(errno.ENOSPC)]}
    cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
    memory = ", as when it runs out of memory" * (code == -signal.SIGKILL or bool(setting.memory))
    return {"status": "failed", "error": f"The cell's process {cause}{memory}."}


def _main(request: str) -> None:
    from cipbench.registry import register
    from cipbench.runs.machine import Machine
    from cipbench.runs.runner import run_cell
    from cipbench.store.entries import Entries
    from cipbench.support.files import FULL, is_disk_error, write_json

    fields, shared, result = json.loads(request)
    job, setting = Job(**fields), Setting(**shared)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    register(*setting.plugins)
    machine, entries = (
        Machine.detect(setting.device),
        Entries(Path(setting.store), token=setting.token),
    )
    if setting.memory:
        resource.setrlimit(resource.RLIMIT_DATA, (setting.memory, setting.memory))
    try:
        record = run_cell(entries, job.cell(), job.split, machine, alone=False)[0]
        write_json(Path(result), {"record": record})
    except OSError as error:
        if error.errno in FULL:  # and there may be no room to say so in a file
            sys.exit(DISK_FULL)
        if not is_disk_error(error, entries.root):
            raise
        write_json(Path(result), {"disk": [error.errno, error.strerror, str(error.filename)]})


def _die_with_parent() -> None:
    """Its end of the pipe closes when it dies. An orphan would hold the cell's locks."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _main(sys.argv[1])
