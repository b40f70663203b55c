"""The hardware and libraries that a timed result belongs to."""

import ctypes
import platform
import resource
import sys
from dataclasses import dataclass
from importlib.metadata import version
from typing import Self

import torch

from cipbench.errors import InputError, require_choice
from cipbench.interfaces.meter import Meter

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's


@dataclass(frozen=True)
class Machine:
    device: str
    cpu: str
    gpu: str | None
    threads: int
    precision: str
    """What a method's `precision=auto` means here."""

    @classmethod
    def detect(cls, device: str) -> Self:
        require_choice("device", device, ("auto", "cpu", "cuda"))
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cuda" and not torch.cuda.is_available():
            cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
            raise InputError(
                f"No CUDA GPU is available: torch {torch.__version__} {cause}. Use --device cpu."
            )
        _reuse_freed_memory()
        cpu = str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
        gpu = torch.cuda.get_device_name() if device == "cuda" else None
        return cls(device, cpu, gpu, torch.get_num_threads(), fastest_precision(device))

    def meter(self) -> Meter:
        return Meter(torch.cuda.synchronize) if self.device == "cuda" else Meter()

    def peak_memory(self) -> dict[str, int | None]:
        """Bytes, for the process so far."""
        unit = 1 if sys.platform == "darwin" else 1024
        return {
            "host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit,
            "device": torch.cuda.max_memory_allocated() if self.device == "cuda" else None,
        }


def fastest_precision(device: str) -> str:
    """bfloat16 where the hardware has it. Emulated, it is far slower than float32."""
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        in_use = torch.backends.cpu.get_cpu_capability() == "AVX512"
        native = in_use and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return "bfloat16" if native else "float32"


def _reuse_freed_memory() -> None:
    """By default glibc hands each step's tensors back to the kernel, and a fifth of a U-Net's
    time goes on faulting their pages in again."""
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**29)


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("cipbench", "numpy", "scipy", "torch")}
    return {"python": platform.python_version(), **libraries}
