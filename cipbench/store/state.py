"""What `fit` does to a method: the default way to save it, and whether loading brings it back.

A fit is a tree in `state.json` over the arrays in `state.npz`. Nothing is pickled. Loading calls no
code that a file names: it fills objects of the method's own classes, and torch modules.
"""

from __future__ import annotations

import json
import sys
import weakref
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench.store.objects import (
    HOOKS,
    PLAIN,
    REGISTERS,
    as_array,
    attributes,
    fingerprint,
    is_torch,
    is_users,
    parts,
    uncompiled,
)
from cipbench.store.source import code_of, reach_of
from cipbench.support.errors import RunError
from cipbench.support.files import WEIGHTS, Arrays, read_arrays, read_weights, write_arrays

if TYPE_CHECKING:
    from cipbench.interfaces.method import Method

TREE, ARRAYS = "state.json", "state.npz"
HANDED = ("context", "problem", "meter", "device", "base", "fit_options", "sample_options")
SEQUENCES = {"list": list, "tuple": tuple, "set": set}
ABSENT: Any = object()
Place = tuple[Any, ...]
"""An attribute's name, then the keys that lead to a value inside it."""


def own_attributes(method: Method) -> dict[str, Any]:
    return {k: v for k, v in attributes(method).items() if k not in (*HANDED, "_on_read")}


class Snapshot:
    """A digest of each value inside a method's attributes, at one moment."""

    def __init__(self, method: Method) -> None:
        self.digests: dict[str, dict[Place, str]] = {}
        self.arrays: set[Place] = set()
        self.objects: dict[int, Any] = {}
        self._handed = _handed(method)
        for name, value in own_attributes(method).items():
            self.digests[name] = dict(self._leaves((name,), value, frozenset()))

    def of(self, name: str) -> dict[Place, str]:
        return self.digests.get(name, {})

    def _leaves(
        self, place: Place, value: Any, above: frozenset[int]
    ) -> Iterator[tuple[Place, str]]:
        if id(value := uncompiled(value)) in above:
            return
        if id(value) in self._handed or (made_of := parts(value)) is None:
            if isinstance(value, np.ndarray | np.generic) or is_torch(value, "Tensor"):
                self.arrays.add(place)
            yield place, fingerprint(value, self._handed)
            return
        self.objects[id(value)] = value
        yield place, type(value).__qualname__
        for key, item in made_of.items():
            yield from self._leaves((*place, key), item, above | {id(value)})


def lost(
    names: Collection[str], made: Snapshot, fitted: Snapshot, blank: Snapshot, loaded: Snapshot
) -> list[str]:
    """The attributes that a new object, `blank` before its own `load` and `loaded` after it,
    lacks of one that was `made` and then `fitted`.

    A `load` is free to give an attribute another form. But it has lost one that it never touched,
    and any array that it left as it was.
    """

    def is_lost(name: str) -> bool:
        untouched = loaded.of(name) == blank.of(name)
        for place, wanted in fitted.of(name).items():
            found, is_array = loaded.of(name).get(place), place in fitted.arrays
            matters = found != wanted and (is_array or wanted != made.of(name).get(place))
            if matters and (
                untouched or (is_array and found and found == blank.of(name).get(place))
            ):
                return True
        return False

    return [name for name in names if is_lost(name)]


def altered(
    names: Collection[str], made: Snapshot, fitted: Snapshot, loaded: Snapshot
) -> list[str]:
    """The same for the default `load`, which must bring back all that `fit` changed."""
    return [
        name
        for name in names
        for place, wanted in fitted.of(name).items()
        if wanted not in (made.of(name).get(place), loaded.of(name).get(place))
    ]


@dataclass
class DefaultSaver:
    """With what the runner saw `fit` do."""

    kept: set[str] | None = None
    """The attributes that it changed or read; None for all."""
    made: Mapping[int, object] = field(default_factory=dict)
    """The objects that were there before it, by their `id`."""
    on_device: bool = False
    """Whether its tensors on the CPU are there because `device` said so."""

    def save(self, method: Method, folder: Path) -> None:
        names, values = self.kept, own_attributes(method)
        writer = _Writer(method, self)
        tree = {
            name: writer.node(values[name]) for name in values if names is None or name in names
        }
        write_arrays(folder / ARRAYS, writer.arrays)
        (folder / TREE).write_text(json.dumps(tree))

    def load(self, method: Method, folder: Path) -> None:
        if (folder / WEIGHTS).exists() and not (
            folder / TREE
        ).exists():  # a model folder of format 1
            for name, array in read_weights(folder).items():
                setattr(method, name, array[()])
            return
        reader, current = _Reader(method, read_arrays(folder / ARRAYS)), own_attributes(method)
        for name, node in json.loads((folder / TREE).read_bytes()).items():
            value = reader.value(node, current.get(name, ABSENT))
            if value is not ABSENT and name not in HOOKS:
                setattr(method, name, value)


def _handed(method: Method) -> dict[int, str]:
    """What a new object has its own of. Sampling options count by value, as a fit may read them."""
    names = ("context", "problem", "meter", "base", "fit_options")
    return {
        id(vars(method)[name]): name for name in names if vars(method).get(name) is not None
    } | {id(method): "self"}


class _Names:
    """The classes and functions that a saved fit may name."""

    def __init__(self, method: Method) -> None:
        self.method = method

    @cached_property
    def _own(self) -> tuple[list[Any], set[str]]:
        cls = type(self.method)
        reach = reach_of(cls)
        files, libraries = code_of(cls, reach)
        local = {part for file in files for part in (file.stem, *file.parent.parts[-3:])}
        return reach.code, {"torch", *libraries, *local} - sys.stdlib_module_names

    def find(self, module: str, name: str) -> Any:
        if name == "SimpleNamespace":
            return SimpleNamespace
        if module in ("torch", "torch._C._nn", "torch.nn.functional"):  # activations
            for home in ("torch.nn.functional", "torch") if module != "torch" else ("torch",):
                found = getattr(import_module(home), name.rpartition(".")[2], None)
                if (
                    isinstance(found, BuiltinFunctionType)
                    or getattr(found, "__module__", "") == "torch.nn.functional"
                ):
                    return found
            return None
        code, packages = self._own
        alike = [one for one in code if one.__qualname__ == name]
        alike = [one for one in alike if one.__module__ == module] or alike
        if len(alike) == 1:
            return alike[0]
        if module.partition(".")[0] not in packages or "<" in name or "__main__" in module:
            return None
        found = None
        with suppress(ImportError, AttributeError):
            found = attrgetter(name)(import_module(module))
        if not isinstance(found, type):
            return None
        return (
            found
            if issubclass(found, import_module("torch.nn").Module) or is_users(found)
            else None
        )


class _Writer(_Names):
    def __init__(self, method: Method, saver: DefaultSaver) -> None:
        super().__init__(method)
        self._saver = saver
        self.arrays: Arrays = {}
        self._handed = _handed(method)
        self._numbers: dict[int, tuple[int, Any]] = {}

    def node(self, value: Any) -> Any:
        """A value that cannot be saved is `as made`: a new object keeps what `__init__` gave it."""
        if type(value := uncompiled(value)) in PLAIN:
            return value
        if id(value) in self._handed:
            return {"kind": "handed", "name": self._handed[id(value)]}
        if id(value) in self._numbers and type(value) is not tuple:  # as tied weights are
            return {"kind": "again", "number": self._numbers[id(value)][0]}
        number = self._numbers.setdefault(id(value), (len(self._numbers), value))[0]
        return {"number": number} | self._described(value, str(number))

    def _described(self, value: Any, key: str) -> dict[str, Any]:
        cls, torch = type(value), import_module("torch")
        if cls in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            if not value.dtype.hasobject:
                self.arrays[key] = np.asarray(value)
                return {"kind": "scalar" if isinstance(value, np.generic) else "array"}
        elif cls in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided:
            self.arrays[key] = as_array(value)
            return {
                "kind": "parameter" if cls is torch.nn.Parameter else "tensor",
                "dtype": str(value.dtype),
                "trained": value.requires_grad,
                "on_device": value.device.type != "cpu" or self._saver.on_device,
            }
        elif cls in SEQUENCES.values() or cls is torch.Size:
            return {"kind": cls.__name__, "parts": [self.node(item) for item in value]}
        elif cls is weakref.ref:
            return {"kind": "weak", "parts": [self.node(value())]}
        elif cls in (dict, OrderedDict) and parts(value) is not None:
            return {"kind": cls.__name__, "parts": [[k, self.node(v)] for k, v in value.items()]}
        elif isinstance(value, Path | torch.device | torch.dtype):
            return {"kind": "Path" if isinstance(value, Path) else cls.__name__, "text": str(value)}
        elif cls is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
            bits: Any = value.bit_generator
            return {
                "kind": "generator",
                "state": bits.state,
                "seeds": self.node(bits.seed_seq.state),
            }
        elif isinstance(value, Enum):
            if self.find(*(name := [cls.__module__, cls.__qualname__])) is cls:
                return {"kind": "member", "name": name, "member": value.name}
        elif isinstance(value, type | FunctionType | BuiltinFunctionType):
            name = [str(value.__module__), value.__qualname__]
            if self.find(*name) is value:
                return {"kind": "named", "name": name}
        elif (made_of := parts(value)) is not None:
            name = [cls.__module__, cls.__qualname__]
            registers = REGISTERS if is_torch(value, "Module") else ()
            return {
                "kind": "object",
                "name": name,
                "named": self.find(*name) is cls,
                "as_made": id(value) in self._saver.made,
                "registers": {key: kind for kind in registers for key in vars(value)[kind].keys()},  # noqa: SIM118
                "parts": {k: self.node(v) for k, v in made_of.items() if k not in HOOKS},
            }
        return {"kind": "as made"}


class _Reader(_Names):
    def __init__(self, method: Method, arrays: Arrays) -> None:
        super().__init__(method)
        self._arrays = arrays
        self._made: dict[int, Any] = {}

    def value(self, node: Any, current: Any) -> Any:
        """`current` is what the new object has in this place."""
        if not isinstance(node, dict):
            return node
        if node["kind"] == "handed":
            return self.method if node["name"] == "self" else vars(self.method)[node["name"]]
        if node["kind"] == "again":
            value = self._made.get(node["number"], current)
            return current if value is uncompiled(current) else value
        self._made[node["number"]] = value = self._built(node, uncompiled(current))
        return current if value is uncompiled(current) else value

    def _built(self, node: dict[str, Any], current: Any) -> Any:
        torch, held = import_module("torch"), parts(current) or {}
        array = self._arrays.get(str(node["number"]))
        match node["kind"]:
            case "array":
                return array
            case "scalar":
                return np.asarray(array)[()]
            case "tensor" | "parameter":
                device = self.method.device if node["on_device"] else "cpu"
                device = (
                    current.device if is_torch(current, "Tensor") and current.is_cuda else device
                )
                tensor = torch.from_numpy(array).to(device, _dtype(node["dtype"]))
                if node["kind"] == "parameter":
                    return torch.nn.Parameter(tensor, node["trained"])
                return tensor.requires_grad_(node["trained"])
            case "list" | "tuple" | "set" | "Size" | "weak":
                items = [self.value(n, held.get(i, ABSENT)) for i, n in enumerate(node["parts"])]
                if node["kind"] == "weak":
                    return weakref.ref(items[0]) if items[0] is not None else current
                return SEQUENCES.get(node["kind"], torch.Size)(items)
            case "dict" | "OrderedDict":
                pairs = ((key, self.value(n, held.get(key, ABSENT))) for key, n in node["parts"])
                return dict(pairs) if node["kind"] == "dict" else OrderedDict(pairs)
            case "Path":
                return Path(node["text"])
            case "device":
                return torch.device(node["text"])
            case "dtype":
                return _dtype(node["text"])
            case "generator":
                seeds = np.random.SeedSequence(**self.value(node["seeds"], ABSENT))
                generator = np.random.default_rng(seeds)
                generator.bit_generator.state = node["state"]
                return generator
            case "named":
                return self._required(node["name"])
            case "member":
                return self._required(node["name"])[node["member"]]
            case "object":
                return self._filled(node, current)
        return current

    def _filled(self, node: dict[str, Any], current: Any) -> Any:
        if type(current).__qualname__ == node["name"][1]:
            # If `fit` replaced this object, others may still share the one from `__init__`.
            target = current if node["as_made"] else deepcopy(current)
        elif node["named"]:
            cls = self._required(node["name"])
            target = SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)
            if is_torch(target, "Module"):
                import_module("torch.nn").Module.__init__(target)
        else:
            return current
        self._made[node["number"]], held, namespace = target, attributes(target), vars(target)
        values = {
            key: self.value(part, held.get(key, ABSENT)) for key, part in node["parts"].items()
        }
        homes = {key: namespace.get(node["registers"].get(key), namespace) for key in values}
        for home in (namespace, *(namespace.get(kind) for kind in REGISTERS)):
            if isinstance(home, dict):  # what `fit` removed or moved
                for key in (held.keys() & home.keys()) - set(HOOKS):
                    del home[key]
        for key, value in values.items():
            if value is not ABSENT:
                homes[key][key] = value
        return target

    def _required(self, name: list[str]) -> Any:
        if (found := self.find(*name)) is None:
            raise RunError(f"The fit holds a {name[1]}, which '{self.method.name}' no longer has.")
        return found


def _dtype(text: str) -> Any:
    return getattr(import_module("torch"), text.removeprefix("torch."))
