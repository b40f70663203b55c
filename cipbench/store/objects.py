"""Digests of objects in memory: values, and the users' code and variables that they reach.

No file shows a notebook's class, the attributes of an object, or a constant that a script has set.
"""

import dis
import hashlib
import sys
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from cipbench.interfaces.plugin import Plugin
from cipbench.store.audit import RAN
from cipbench.store.origins import defining_file, origin

PLAIN = (type(None), bool, int, float, str)
REGISTERS = ("_parameters", "_buffers", "_modules")  # where a torch module keeps its attributes
HOOKS = ("_forward_hooks", "_forward_pre_hooks")
PROCESS = uuid.uuid4().hex


def is_torch(value: Any, kind: str) -> bool:
    """Whether it is a `Tensor` or a `Module`, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(
        value, {"Tensor": torch.Tensor, "Module": torch.nn.Module}[kind]
    )


def attributes(value: Any) -> dict[str, Any]:
    """What an object holds, without caches and torch's bookkeeping."""
    cls = type(value)
    held = {
        name: item
        for name, item in vars(value).items()
        if not isinstance(getattr(cls, name, None), cached_property)
    }
    if not is_torch(value, "Module"):
        return held
    bookkeeping = vars(sys.modules["torch"].nn.Module()).keys() - {"training"}
    bookkeeping.add("_compiled_call_impl")
    registered = {name: item for kind in REGISTERS for name, item in held[kind].items()}
    hooks = {kind: list(held[kind].values()) for kind in HOOKS if held[kind]}
    return (
        {name: item for name, item in held.items() if name not in bookkeeping} | registered | hooks
    )


def uncompiled(value: Any) -> Any:
    """The module that `torch.compile` has wrapped, or else the value itself."""
    wraps = is_torch(value, "Module") and "_orig_mod" in vars(value)["_modules"]
    return value._orig_mod if wraps else value


def parts(value: Any) -> Mapping[Any, Any] | None:
    """What a container, a torch module or an object of a user's class is made of."""
    if type(value) in (list, tuple):
        return None if all(type(item) in PLAIN for item in value) else dict(enumerate(value))
    if type(value) in (dict, OrderedDict):
        return value if all(type(key) in PLAIN for key in value) else None
    if type(value) is weakref.ref:  # recurrent layers keep these to their weights
        return {0: value()}
    if is_torch(value, "Module") or isinstance(value, SimpleNamespace):
        return attributes(value)
    ordinary = all(map(is_users, type(value).__mro__[:-1])) and hasattr(value, "__dict__")
    return attributes(value) if ordinary and not isinstance(value, type) else None


def as_array(tensor: Any) -> np.ndarray:
    """NumPy has no bfloat16, and float32 holds it exactly."""
    tensor = tensor.detach().to_dense().cpu()
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy(force=True)


class Reach:
    """Everything that some values lead to, as far as it is the user's.

    A library's function or class goes by its name. `packages` are installed ones that count as the
    user's, and `named` holds stand-ins for objects that are not to be entered, by their `id`.
    The members of plugins that are named in `skipped` are passed over.
    """

    def __init__(
        self,
        packages: Collection[str] = (),
        named: Mapping[int, str] | None = None,
        skipped: Collection[str] = (),
    ) -> None:
        self.digests: dict[str, str] = {}
        """Of each function, global, closed-over variable and class attribute, by its label."""
        self.values: dict[str, Any] = {}
        self.setters: dict[str, Callable[[Any], None]] = {}
        """For those that are variables."""
        self.code: list[Any] = []
        """The functions and classes that were entered."""
        self.files: set[Path] = set()
        self.imports: set[str] = set()
        """What those functions import or use as a module."""
        self._packages, self._named, self._skipped = packages, named or {}, skipped
        self._entered = 0

    def add(self, label: str, value: Any) -> "Reach":
        self._note(label, value)
        while self._entered < len(self.code):
            code, self._entered = self.code[self._entered], self._entered + 1
            if isinstance(code, type):
                self._enter_class(code)
            else:
                self._enter_function(code)
        return self

    def _note(self, label: str, value: Any, setter: Callable[[Any], None] | None = None) -> None:
        while label in self.values and self.values[label] is not value:
            label = f"'{label}"
        if label not in self.values:
            summary = hashlib.sha256()
            try:
                for piece in self._pieces(value, {}):
                    summary.update(piece.encode(errors="replace") + b"\0")
            except RecursionError:
                summary.update(uuid.uuid4().bytes)
            self.values[label], self.digests[label] = value, summary.hexdigest()
            self.setters |= {label: setter} if setter else {}

    def _enter_class(self, cls: type) -> None:
        self._note(f"{cls.__qualname__}.__bases__", cls.__bases__)
        for name, value in list(vars(cls).items()):
            if name in self._skipped and issubclass(cls, Plugin):
                continue
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_")):
                self._note(f"{cls.__qualname__}.{name}", value, partial(setattr, cls, name))
        self.files |= set(filter(None, [defining_file(cls)] if is_users(cls) else []))

    def _enter_function(self, function: FunctionType) -> None:
        code, label = function.__code__, function.__qualname__
        file = Path(code.co_filename).absolute()
        # A file's checksum is the same for every version of Python, and bytecode is not.
        filed = file.is_file() and str(file) in RAN and code in _nested(RAN[str(file)])
        self.files |= {file} if filed else set()
        body: Any = code
        if filed and code.co_name != "<lambda>":  # its place among those of its name
            alike = (one for one in _nested(RAN[str(file)]) if one.co_qualname == code.co_qualname)
            body = sum(one.co_firstlineno < code.co_firstlineno for one in alike)
        self._note(f"{label}.__code__", (body, function.__defaults__, function.__kwdefaults__))
        loaded, imported = _globals_and_imports(code)
        self.imports |= imported
        names, namespace = sorted(names_in(code)), function.__globals__
        for name in (name for name in loaded if name in namespace):
            self._use(name, namespace[name], partial(namespace.__setitem__, name), names)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                self._use(name, cell.cell_contents, partial(setattr, cell, "cell_contents"), names)

    def _use(self, label: str, value: Any, setter: Callable[[Any], None], names: list[str]) -> None:
        self._note(label, value, setter)
        if isinstance(value, ModuleType):
            self.imports.add(value.__name__)
            if self._owns(value.__name__, vars(value).get("__file__") or "<frozen>"):
                for name in (name for name in names if name in vars(value)):
                    others = [other for other in names if other != name]
                    self._use(
                        f"{label}.{name}", vars(value)[name], partial(setattr, value, name), others
                    )

    def _owns(self, module: str | None, file: str) -> bool:
        return origin(file) == "user" or str(module).partition(".")[0] in self._packages

    def _pieces(self, value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
        value = uncompiled(value)
        if id(value) in self._named:
            yield self._named[id(value)]
        elif type(value) in (*PLAIN, bytes, complex):
            yield repr(value)
        elif id(value) in seen:
            yield f"again {seen[id(value)][0]}"
        elif isinstance(value, type | FunctionType) and self._leads_on(value):
            if not any(value is known for known in self.code):
                self.code.append(value)
            yield value.__qualname__
        else:
            if isinstance(value, type | FunctionType):
                self.imports.add(str(value.__module__))
            if not isinstance(value, tuple | frozenset | type | np.dtype):  # shared by chance
                seen[id(value)] = len(seen), value
            yield type(value).__name__
            for item in self._contents(value):
                yield from self._pieces(item, seen)
            yield "end"

    def _leads_on(self, code: Any) -> bool:
        if isinstance(code, type):
            installed = str(code.__module__).partition(".")[0] in self._packages
            return issubclass(code, Plugin) or installed or is_users(code)
        namespace = code.__globals__
        file = namespace.get("__file__") or code.__code__.co_filename
        return self._owns(namespace.get("__name__"), str(file))

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, np.ndarray) and type(value) is not np.ma.MaskedArray:
            if value.dtype.hasobject:
                return [value.shape, value.tolist()]
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return [str(value.dtype), value.shape, hashlib.sha256(data.data).hexdigest()]
        if is_torch(value, "Tensor"):
            lazy = sys.modules["torch"].nn.parameter.is_lazy(value)
            return [] if lazy else [str(value.dtype), as_array(value)]
        if type(value) in (list, tuple):
            return list(value)
        if type(value) is dict:
            return list(value.items())
        if type(value) in (set, frozenset):
            return sorted(" ".join(self._pieces(item, {})) for item in value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, type):
            return [value.__module__, value.__qualname__]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property | cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if (made_of := parts(value)) is not None:
            return [type(value), list(made_of.items())]
        if callable(value) or isinstance(value, classmethod):
            with suppress(Exception):  # decorated, as by `functools.cache` or `numba.njit`
                return [value.__wrapped__]
        if isinstance(value, FunctionType):
            return [value.__module__, value.__qualname__]
        try:
            return _reduced(value)
        except Exception:  # a lock, an open file, a handle of a C library
            return [type(value), getattr(value, "__dict__", None) or (PROCESS, id(value))]


def fingerprint(value: Any, named: Mapping[int, str] | None = None) -> str:
    digests = Reach(named=named).add("", value).digests
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:20]


def names_in(code: CodeType) -> set[str]:
    """Of the globals, closed-over variables and attributes that a function mentions."""
    return {name for one in _nested(code) for name in (*one.co_names, *one.co_freevars)}


def _reduced(value: Any) -> list[Any]:
    """What pickling would write. Nothing is ever made from it."""
    recipe = value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [getattr(value, "__module__", None), recipe]
    state = recipe[2] if len(recipe) > 2 else None
    if hasattr(value, "__dict__") and not _has_own_state(type(value)):
        state = attributes(value) if state is None or type(state) is dict else state
    return [*recipe[:2], state, *(list(items or ()) for items in recipe[3:5])]


def _has_own_state(cls: type) -> bool:
    recipes = {"__getstate__", "__reduce__", "__reduce_ex__"}
    return any(recipes & vars(parent).keys() for parent in cls.__mro__[:-1])


def is_users(cls: type) -> bool:
    file = defining_file(cls)
    if file:
        return origin(file) == "user"
    library = str(cls.__module__).partition(".")[0]
    return library == "__main__" or not (
        library in sys.modules or library in sys.stdlib_module_names
    )


@lru_cache(maxsize=4096)
def _nested(code: CodeType) -> frozenset[CodeType]:
    inner = (_nested(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset([code]).union(*inner)


@lru_cache(maxsize=4096)
def _globals_and_imports(code: CodeType) -> tuple[list[str], set[str]]:
    steps = [step for one in _nested(code) for step in dis.get_instructions(one)]
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return sorted(loaded), {step.argval for step in steps if step.opname == "IMPORT_NAME"}
