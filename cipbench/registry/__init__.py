"""Finds the problems, methods and scores that packages and files register."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pluggy

from cipbench.interfaces.method import Method
from cipbench.interfaces.problem import Problem
from cipbench.interfaces.score import Score
from cipbench.registry.instances import as_class
from cipbench.support.errors import InputError, describe, located, unknown
from cipbench.support.process import isolated, relied_on

hookspec = pluggy.HookspecMarker("cipbench")
hookimpl = pluggy.HookimplMarker("cipbench")
KINDS: dict[str, Any] = {"problems": Problem, "methods": Method, "scores": Score}
ProblemLike = str | type[Problem] | Problem
MethodLike = str | type[Method] | Method


class Hooks:
    """A plugin is a module that implements any hook, named by a `cipbench` entry point."""

    @hookspec
    def cipbench_problems(self) -> Iterable[type[Problem]]:  # type: ignore[empty-body]
        """The problem classes that this plugin adds."""

    @hookspec
    def cipbench_methods(self) -> Iterable[type[Method]]:  # type: ignore[empty-body]
        """The method classes that this plugin adds."""

    @hookspec
    def cipbench_scores(self) -> Iterable[type[Score]]:  # type: ignore[empty-body]
        """The score classes that this plugin adds."""


class Registry:
    """Plugins by name, and the reason for each that failed to load."""

    def __init__(self) -> None:
        self.problems: dict[str, type[Problem]] = {}
        self.methods: dict[str, type[Method]] = {}
        self.scores: dict[str, type[Score]] = {}
        self.broken: dict[str, str] = {}
        self.files: dict[type, Path] = {}
        """For classes that were loaded from a file and not installed."""
        self._folders: dict[type, Path] = {}
        # Built-in plugins go first, so that no other package can take over their names.
        points = entry_points(group="cipbench")
        for point in sorted(
            points, key=lambda p: (getattr(p.dist, "name", "") != "cipbench", p.name)
        ):
            try:
                with isolated():
                    self._add(_hooked(point.load()))
            except (Exception, SystemExit) as error:
                self.broken[point.name] = describe(error)
        self._installed = {cls for kind in KINDS for cls in getattr(self, kind).values()}

    def add_class(self, cls: type) -> None:
        """It replaces one of its name that was added so too, as when a notebook cell runs again."""
        self._add([cls], replacing=True)

    def add_file(self, path: Path) -> None:
        """What the file's hooks name, or else every plugin class that it defines."""
        import torch  # noqa: F401 (so that its settings are known before the file can change them)

        from cipbench.registry.files import execute, new_module

        module = new_module(path)
        try:
            with isolated():
                execute(module)
                classes = _hooked(module) or [
                    cls
                    for _, cls in inspect.getmembers(module, inspect.isclass)
                    if cls.__module__ == module.__name__ and _kind(cls) and "name" in vars(cls)
                ]
                for cls in (cls for cls in classes if cls.__module__ == module.__name__):
                    cls.torch_settings = relied_on()
        except (Exception, SystemExit) as error:
            raise InputError(f"The plugin {path} failed to load: {located(error)}") from error
        if not classes:
            raise InputError(f"{path} defines no Method, Problem or Score with a `name`.")
        self._add(classes, replacing=True)
        self.files |= dict.fromkeys(classes, path)
        self._folders |= dict.fromkeys(classes, path.resolve().parent)

    def prefer(self, *classes: type) -> None:
        """Let the imports inside these classes' functions find the modules beside their files."""
        for cls in (cls for cls in classes if cls in self._folders):
            from cipbench.registry.files import prefer

            prefer(self._folders[cls])

    def problem(self, problem: ProblemLike) -> type[Problem]:
        return self._find("problems", problem)

    def method(self, method: MethodLike) -> type[Method]:
        return self._find("methods", method)

    def _add(self, classes: list[Any], replacing: bool = False) -> None:
        for cls in classes:
            taken = getattr(self, _require_plugin(cls)).get(cls.name)
            if taken and not (replacing and (taken is cls or taken not in self._installed)):
                raise InputError(f"The name '{cls.name}' is taken by {taken.__module__}.")
        for cls in classes:
            getattr(self, _require_plugin(cls))[cls.name] = cls

    def _find(self, kind: str, name: Any) -> Any:
        table = getattr(self, kind)
        if not isinstance(name, str):
            cls = as_class(name) if isinstance(name, Problem | Method) else name
            _require_plugin(cls, kind)
            return cls
        if name in table:
            return table[name]
        if name in self.broken:
            raise InputError(f"The plugin '{name}' failed to load: {self.broken[name]}")
        failures = "".join(f" Plugin '{n}' failed to load: {why}" for n, why in self.broken.items())
        raise InputError(f"{unknown(kind[:-1], name, table)}{failures}")


def _hooked(plugin: object) -> list[Any]:
    # A manager for each plugin, so that one that raises takes no other with it.
    manager = pluggy.PluginManager("cipbench")
    manager.add_hookspecs(Hooks)
    manager.register(plugin)
    manager.check_pending()
    classes = []
    for kind in KINDS:
        for result in getattr(manager.hook, f"cipbench_{kind}")():
            for cls in result:
                _require_plugin(cls, kind)
                classes.append(cls)
    return classes


def _kind(cls: Any) -> str | None:
    bases = inspect.getmro(cls) if isinstance(cls, type) else ()
    return next((kind for kind, base in KINDS.items() if base in bases), None)


def _require_plugin(cls: Any, expected: str | None = None) -> str:
    kind = _kind(cls)
    if not (kind and hasattr(cls, "name")) or expected not in (None, kind):
        base = KINDS[expected].__name__ if expected else "Method, Problem or Score"
        raise InputError(f"{cls!r} is not a subclass of {base} with a `name`.")
    missing = set(getattr(cls, "__abstractmethods__", ()))
    either = {"methods": ("sample", "sample_batch"), "scores": ("values", "__call__")}.get(kind, ())
    if either and all(getattr(cls, name) is getattr(KINDS[kind], name) for name in either):
        missing.add(either[0])
    if missing:
        raise InputError(f"'{cls.name}' does not define {', '.join(sorted(missing))}.")
    return kind


@cache
def registry() -> Registry:
    return Registry()


def register(*plugins: str | Path | type) -> None:
    """Make plugin classes, or those in a `.py` file, known by name without installing them."""
    for plugin in plugins:
        if isinstance(plugin, str | Path):
            registry().add_file(Path(plugin))
        else:
            registry().add_class(plugin)
