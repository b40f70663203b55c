"""Separate random streams, named by what they are for."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def stream(*name: str | int) -> np.random.Generator:
    """The generator for a name such as ("cases", "test", 3), the same on every machine."""
    digest = hashlib.sha256(repr(name).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))


@contextmanager
def global_seed(rng: np.random.Generator, device: str = "cpu") -> Iterator[None]:
    """For code that draws from the global generators of torch, NumPy or Python: seed them, then
    put them back."""
    import torch

    seed, states = int(rng.integers(2**63)), (np.random.get_state(), random.getstate())  # noqa: NPY002
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if device == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device == "cuda":
            torch.cuda.manual_seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(states[0])  # noqa: NPY002
            random.setstate(states[1])
