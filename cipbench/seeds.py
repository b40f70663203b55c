"""Separate random streams, named by what they are for."""

import hashlib

import numpy as np


def stream(*name: str | int) -> np.random.Generator:
    """The generator for a name such as ("cases", "test", 3), the same on every machine."""
    digest = hashlib.sha256(repr(name).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))
