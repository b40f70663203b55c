"""What is global to a process, kept from passing between one plugin and the next."""

import ctypes
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from operator import attrgetter
from typing import Any

import numpy as np

THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
TORCH_DEFAULTS = {
    "dtype": "float32",
    "device": "cpu",
    "grad": True,
    "deterministic": False,
    "benchmark": False,
    "flush_denormal": False,
    "precisions": {},  # so float32 means float32, where torch would take TF32 for convolutions
}
RELIED_ON = ("dtype", "device", "grad")  # by code that was written and loaded under them
BACKENDS = ("backends", "backends.cudnn", "backends.mkldnn", "backends.cuda.matmul")
OPERATIONS = ("cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")
PRECISIONS = (*BACKENDS, *(f"backends.{operation}" for operation in OPERATIONS))


def torch_settings() -> dict[str, Any]:
    """Empty until torch is imported."""
    if (torch := sys.modules.get("torch")) is None or not hasattr(torch, "get_default_device"):
        return {}
    return {
        "threads": torch.get_num_threads(),
        "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
        "device": str(torch.get_default_device()),
        "grad": torch.is_grad_enabled(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "benchmark": torch.backends.cudnn.benchmark,
        "flush_denormal": sys.float_info.min / 2 == 0,
        "precisions": {
            name: precision
            for name in PRECISIONS
            if (precision := attrgetter(name)(torch).fp32_precision) not in ("none", "ieee")
        },
    }


def fastest_precision(device: str) -> str:
    """bfloat16 where the hardware has it. Emulated, it is far slower than float32."""
    import torch

    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        in_use = torch.backends.cpu.get_cpu_capability() == "AVX512"
        native = in_use and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return "bfloat16" if native else "float32"


def relied_on() -> dict[str, Any]:
    """The settings that are not torch's defaults, and that a plugin defined now may count on."""
    now = torch_settings()
    return {key: now[key] for key in RELIED_ON if now and now[key] != TORCH_DEFAULTS[key]}


@contextmanager
def isolated(settings: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Run a plugin's code under torch's defaults and `settings`, and undo what it changes of them,
    of NumPy's error handling and of the working folder. What it prints goes to stderr."""
    before = torch_settings()
    try:
        _apply(TORCH_DEFAULTS | dict(settings or {}))
        with _printing_to_stderr(), chdir("."), np.errstate():
            yield
    finally:
        _apply(before or TORCH_DEFAULTS)


def _apply(settings: Mapping[str, Any]) -> None:
    now, torch = torch_settings(), sys.modules.get("torch")
    if torch is None:
        return
    setters = {
        "threads": torch.set_num_threads,
        "dtype": lambda name: torch.set_default_dtype(getattr(torch, name)),
        "device": lambda name: torch.set_default_device(None if name == "cpu" else name),
        "grad": torch.set_grad_enabled,
        "deterministic": torch.use_deterministic_algorithms,
        "benchmark": lambda on: setattr(torch.backends.cudnn, "benchmark", on),
        "flush_denormal": torch.set_flush_denormal,
        "precisions": _set_precisions,
    }
    for key, value in settings.items():
        if now[key] != value:
            setters[key](value)


def _set_precisions(reduced: Mapping[str, str]) -> None:
    """torch has older switches for the same things, and raises an error where the two disagree."""
    torch = sys.modules["torch"]
    level = {"bf16": "medium", "tf32": "high"}.get(reduced.get("backends.mkldnn.matmul", ""))
    torch.set_float32_matmul_precision(level or "highest")
    torch.backends.cuda.matmul.allow_tf32 = "backends.cuda.matmul" in reduced
    torch.backends.cudnn.allow_tf32 = "backends.cudnn.conv" in reduced
    for name in PRECISIONS:
        if torch_settings()["precisions"].get(name) != reduced.get(name):
            attrgetter(name)(torch).fp32_precision = reduced.get(name, "none")


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Also for compiled libraries and child processes: stdout is for a command's result."""

    def flush() -> None:
        for stream in filter(None, (sys.stdout, sys.__stdout__)):
            stream.flush()
        ctypes.CDLL(None).fflush(None)

    flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        flush()
        os.dup2(stdout, 1)
        os.close(stdout)
