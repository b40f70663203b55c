"""Benchmarks for posterior sampling in physics inverse problems."""

import lazy_loader

import cipbench.store.audit  # noqa: F401 (it must hear every import from here on)

# The names in __init__.pyi load on first use, so that `cipbench --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
