"""Copies of a problem's parts, through which one plugin cannot change what the next one sees."""

import sys
from copy import copy
from typing import Any, TypeVar

import numpy as np

from cipbench.interfaces.latents import Latents
from cipbench.interfaces.noise import Noise
from cipbench.interfaces.problem import Problem, Quantity

T = TypeVar("T")


def read_only(value: T) -> T:
    """Arrays refuse to be written to. A tensor cannot, so it is cloned."""
    return _protected(value, {})


def _protected(value: Any, copies: dict[int, Any]) -> Any:
    if isinstance(value, np.ndarray):
        # A small array is also copied, since torch writes to one that it shares regardless.
        array = value.copy() if value.nbytes < 2**24 else value.view()
        array.flags.writeable = False
        return array
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return value.detach().clone()
    if type(value) in (list, tuple):
        return type(value)(_protected(item, copies) for item in value)
    if type(value) is dict:
        return {key: _protected(item, copies) for key, item in value.items()}
    if not isinstance(value, Problem | Quantity | Noise | Latents):
        return value
    if id(value) not in copies:
        copies[id(value)] = twin = copy(value)
        holders = [*type(value).__mro__[-2::-1], value]
        held = {k: v for holder in holders for k, v in vars(holder).items() if k[:2] != "__"}
        for name, item in held.items():
            if (protected := _protected(item, copies)) is not item:
                vars(twin)[name] = protected
    return copies[id(value)]
