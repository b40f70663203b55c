"""The hardware and libraries that a timed result belongs to."""

import ctypes
import platform
import re
import resource
import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Self

import torch

from cipbench.interfaces.meter import Meter
from cipbench.support.errors import InputError, require_choice
from cipbench.support.process import fastest_precision
from cipbench.support.progress import say

DEVICES = ("auto", "cpu", "cuda")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's


@dataclass(frozen=True)
class Machine:
    device: str
    cpu: str
    gpu: str | None
    threads: int
    precision: str
    """What a method's `precision=auto` means here."""
    ranks: int | None = None
    """The processes that share a fit, each with those threads, if there are several."""

    @classmethod
    def detect(cls, device: str) -> Self:
        require_choice("device", device, DEVICES)
        if device != "cpu":
            lack = _why_no_gpu()
            if lack and device == "cuda":
                raise InputError(f"No CUDA GPU is available: {lack}. Use --device cpu.")
            if lack and torch.cuda.is_available():
                say(f"Running on the CPU, since {lack}.")
            device = "cpu" if lack else "cuda"
        _reuse_freed_memory()
        gpu = torch.cuda.get_device_name() if device == "cuda" else None
        return cls(device, _processor(), gpu, torch.get_num_threads(), fastest_precision(device))

    def meter(self) -> Meter:
        return Meter(torch.cuda.synchronize) if self.device == "cuda" else Meter()

    def peak_memory(self) -> dict[str, int | None]:
        """Bytes, for the process so far."""
        unit = 1 if sys.platform == "darwin" else 1024
        return {
            "host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit,
            "device": torch.cuda.max_memory_allocated() if self.device == "cuda" else None,
        }


def _processor() -> str:
    """Virtual machines give processors of several generations one name, with no model number.
    Those differ several times in speed, mostly by their vector instructions."""
    name = str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
    if re.search(r"\d", name):
        return name
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def _why_no_gpu() -> str | None:
    """A kernel for sm_80 also runs on 8.6, and one for compute_80 on anything from 8.0 up."""
    build = f"torch {torch.__version__}"
    if not torch.cuda.is_available():
        return f"{build} {'finds no GPU' if torch.version.cuda else 'was built without CUDA'}"
    own = torch.cuda.get_device_capability()
    kernels = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not kernels or any(
        (int(major), int(minor)) <= own and (kind == "compute" or int(major) == own[0])
        for kind, major, minor in kernels
    ):
        return None
    return f"{build} has no kernels for the {torch.cuda.get_device_name()} (sm_{own[0]}{own[1]})"


def _reuse_freed_memory() -> None:
    """By default glibc hands each step's tensors back to the kernel, and a fifth of a U-Net's
    time goes on faulting their pages in again."""
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**29)


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("cipbench", "numpy", "scipy", "torch")}
    return {"python": platform.python_version(), **libraries}
