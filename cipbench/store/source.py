"""A digest of the source code that a result depends on."""

import ast
import sys
import sysconfig
import time
import uuid
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import version
from pathlib import Path

import cipbench
from cipbench.interfaces.plugin import Plugin
from cipbench.store.files import checksum, digest

CORE = Path(cipbench.__file__).parent
LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def plugin_digest(plugin: Plugin) -> str:
    """Covers the plugin's package, what it imports of the core or of local code, and what it
    declares. Where the running code cannot be read, the digest is random and never matches."""
    cls = type(plugin)
    files: set[Path] = set()
    for parent in cls.__mro__:
        if issubclass(parent, Plugin):
            own = _own_files(parent)
            if not own:
                return uuid.uuid4().hex
            files |= own
    files = _with_imports(files)
    if any(cls.defined_at < file.stat().st_mtime <= time.time() for file in files):
        return uuid.uuid4().hex
    declared = [[checksum(file) for file in _files_in(Path(path))] for path in plugin.files()]
    versions = [version(name) for name in cls.depends_on]
    return digest(cls.__qualname__, _contents(files), declared, versions)


def core_digest(*modules: str) -> str:
    """Covers core modules, named as in `scores.case`, and the core modules that they import."""
    files = [file for module in modules for file in _module_files(CORE, module.split("."))]
    return digest(_contents(_with_imports(files)))


def _contents(files: Iterable[Path]) -> list[tuple[str, str]]:
    return sorted((file.name, checksum(file)) for file in files)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    return [
        path / name
        for name in names
        if not any(part.startswith(".") or part == "__pycache__" for part in name.parts)
    ]


def _own_files(cls: type) -> set[Path]:
    """The whole package of a plugin, or its one file. Empty if it has no source on disk."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    # A class made inside a function may close over values that no file shows.
    if file is None or not Path(file).is_file() or "<locals>" in cls.__qualname__:
        return set()
    root = Path(file)
    while CORE not in root.parents and (root.parent / "__init__.py").exists():
        root = root.parent
    return set(_files_in(root))


def _with_imports(files: Iterable[Path]) -> set[Path]:
    found, waiting = set(), list(files)
    while waiting:
        file = waiting.pop()
        if file not in found:
            found.add(file)
            if file.suffix == ".py":
                for name in _imports(file.read_bytes()):
                    waiting += _resolve(name, file)
    return found


@cache
def _imports(source: bytes) -> list[str]:
    """Dotted names that a file imports anywhere, but for those used only in annotations."""

    def visit(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            if node.level == 0:  # a relative import stays in its package, which is covered whole
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.expr):
            if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
                return
            for child in ast.iter_child_nodes(node):
                yield from visit(child)

    return list(visit(ast.parse(source)))


def _resolve(name: str, importer: Path) -> list[Path]:
    top, *rest = name.split(".")
    if top == "cipbench":
        if rest and rest[0] in cipbench.EXPORTS:
            rest = cipbench.EXPORTS[rest[0]].split(".")
        # A script that defines a plugin also runs it, but running is no part of the plugin.
        return [] if rest[:1] in (["commands"], ["registry"]) else _module_files(CORE, rest)
    if CORE in importer.parents or top in sys.stdlib_module_names:
        return []
    spec = PathFinder.find_spec(top, [str(importer.parent), *sys.path])
    if spec is None:
        return []
    paths = map(Path, spec.submodule_search_locations or [str(spec.origin)])
    local = [path for path in paths if not any(map(path.is_relative_to, LIBRARIES))]
    return [file for path in local for file in _files_in(path) if file.suffix == ".py"]


def _module_files(root: Path, parts: list[str]) -> list[Path]:
    """The module that a dotted name lies in."""
    for count in range(len(parts), 0, -1):
        file = root.joinpath(*parts[:count]).with_suffix(".py")
        if file.is_file():
            return [file]
    return []
