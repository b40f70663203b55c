"""Several processes for one run, as `torchrun` starts them: one for each GPU, or for some cores.

The first does everything. The others wait, and join each fit that is data-parallel.
"""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from cipbench.runs.machine import Machine
from cipbench.support.errors import InputError, located
from cipbench.support.progress import say

PATIENCE = timedelta(days=30)  # the others wait while the first simulates, samples and scores


def join(device: str) -> Machine:
    """The machine, with the number of processes if there are several."""
    machine = Machine.detect(device)
    if not dist.is_torchelastic_launched() or (count := int(os.environ["WORLD_SIZE"])) == 1:
        return machine
    if machine.device == "cuda":
        here, gpus = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
        if here > gpus:
            raise InputError(f"{here} processes need a GPU each, but there are {gpus}.")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if machine.device == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=PATIENCE)
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return replace(machine, ranks=count)


def rank_of(machine: Machine) -> int:
    return dist.get_rank() if machine.ranks else 0


@contextmanager
def leading(machine: Machine) -> Iterator[None]:
    """The others are dismissed when it ends."""
    yield
    if machine.ranks:
        _from_first(None)


@contextmanager
def together(invitation: object) -> Iterator[None]:
    """Work that the others join. If it breaks they are out of step, so all must stop."""
    _from_first(invitation)
    try:
        yield
    except Exception as error:
        say(f"A shared fit failed, which stops every process: {located(error)}")
        os._exit(1)


def invitations() -> Iterator[Any]:
    while (invitation := _from_first(None)) is not None:
        yield invitation


def _from_first(message: object) -> Any:
    dist.broadcast_object_list(box := [message], 0)
    return box[0]
