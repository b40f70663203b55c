"""A digest of the code that a result depends on, as this process runs it."""

import ast
import glob
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, packages_distributions, requires, version
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cipbench
from cipbench.interfaces.plugin import Plugin
from cipbench.store.audit import RAN, STARTED
from cipbench.store.files import digest
from cipbench.store.inputs import Files, content, files_in
from cipbench.store.objects import PROCESS, Reach, fingerprint, names_in
from cipbench.store.origins import CORE, defining_file, origin

_texts: dict[Path, tuple[CodeType, bytes]] = {}  # the text that running code was compiled from
_own_doing: dict[tuple[str, str], str] = {}


@dataclass(frozen=True)
class Source:
    digest: str
    files: Files
    names: frozenset[str] = frozenset()
    """The attributes and globals that the user's own functions mention."""


def plugin_source(
    cls: type[Plugin], declared: Iterable[str] = (), state: Mapping[str, Any] | None = None
) -> Source:
    """Covers the plugin's package, what it imports of the core and of local code, the variables
    that its functions use, the libraries that it imports, its `declared` files and any `state`."""
    reach = reach_of(cls).add("state", state)
    code, libraries = code_of(cls, reach)
    drop_stale_caches(file for file in code if file.suffix == ".py" and origin(file) == "user")
    files = {file: _checksum(file) for file in code}
    data = [{f: content(f) for f in files_in(Path(p).expanduser().resolve())} for p in declared]
    summary = digest(
        cls.__qualname__,
        sorted((file.name, held) for file, held in files.items()),
        {label: _own_doing.get((label, now), now) for label, now in reach.digests.items()},
        [list(held.values()) for held in data],
        [version(name) for name in cls.depends_on],
        [_versions(name) for name in sorted(libraries)],
    )
    files |= {file: held[file] for held in data for file in held}
    functions = (code for code in reach.code if isinstance(code, FunctionType))
    return Source(summary, files, frozenset().union(*(names_in(f.__code__) for f in functions)))


def core_digest(*modules: str) -> str:
    """Covers core modules, named as in `scores.case`, and the core modules that they import."""
    files = [file for module in modules for file in _module_files(CORE, module.split("."))]
    return digest(sorted((file.name, _checksum(file)) for file in with_imports(files)[0]))


def package_digest(module: Path) -> str:
    return digest([_checksum(file) for file in _package_of(module) if file.suffix == ".py"])


def drop_stale_caches(files: Iterable[Path]) -> None:
    """Python's bytecode misses an edit that keeps a file's size and second. numba's machine code
    misses any edit to another file."""
    changed = {file: file.stat().st_ctime_ns for file in files if file.exists()}
    for file, own in changed.items():
        for suffix, edit in ((".pyc", own), (".nbi", max(changed.values()))):
            for cached in file.parent.glob(f"__pycache__/{glob.escape(file.stem)}.*{suffix}"):
                with suppress(OSError):
                    if cached.stat().st_mtime_ns <= edit:
                        cached.unlink()


def reach_of(cls: type[Plugin]) -> Reach:
    files = {parent: defining_file(parent) for parent in cls.__mro__ if issubclass(parent, Plugin)}
    installed = [parent for parent, file in files.items() if file and origin(file) == "library"]
    return Reach({parent.__module__.partition(".")[0] for parent in installed}).add("", cls)


def code_of(cls: type[Plugin], reach: Reach) -> tuple[set[Path], set[str]]:
    """A plugin's files, and the libraries that they import."""
    parents = (defining_file(parent) for parent in cls.__mro__ if issubclass(parent, Plugin))
    files = {file for own in {*filter(None, parents), *reach.files} for file in _package_of(own)}
    used = {name: _resolve(name, None) for name in reach.imports}
    files, libraries = with_imports(files.union(*used.values()))
    return files, libraries | {name.partition(".")[0] for name in used if not used[name]}


def overlook_changes(before: Reach, after: Reach) -> None:
    """What a plugin does to its own variables, such as filling a cache, is no edit of it."""
    for label, then in before.digests.items():
        if (now := after.digests.get(label, then)) != then:
            _own_doing[label, now] = _own_doing.get((label, then), then)


def with_imports(files: Iterable[Path]) -> tuple[set[Path], set[str]]:
    """With all that they import of cipbench and of local code; and the libraries left out."""
    found, libraries, waiting = set(), set(), list(files)
    while waiting:
        file = waiting.pop()
        if file not in found:
            found.add(file)
            if file.suffix == ".py":
                for name in _imports(_text(file)[0]):
                    waiting += (more := _resolve(name, file))
                    if not more and origin(file) != "cipbench":
                        libraries.add(name.partition(".")[0])
    return found, libraries


def imported_files() -> dict[str, Path]:
    """By module, but for those of libraries."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__")
        for name, module in list(sys.modules.items())
    }
    return {
        name: Path(file).absolute()
        for name, file in files.items()
        if isinstance(file, str) and origin(file) != "library"
    }


def runs_as_on_disk(file: Path) -> bool:
    return _checksum(file) == content(file)


def _checksum(file: Path) -> str:
    if file.suffix != ".py":
        return content(file)
    text, runs = _text(file)
    if runs:
        return sha256(text).hexdigest()
    return fingerprint(RAN[str(file)]) if str(file) in RAN else PROCESS + content(file)


def _text(file: Path) -> tuple[bytes, bool]:
    """The text of a module, and whether that is surely what runs or would run."""
    code = RAN.get(str(file))
    if file in _texts and _texts[file][0] is code:
        return _texts[file][1], True
    text = file.read_bytes() if file.exists() else b""
    if code is None:  # not yet imported, or imported before cipbench was
        edited = file.exists() and file.stat().st_ctime_ns > STARTED
        return text, not (edited and file in imported_files().values())
    with suppress(SyntaxError, ValueError):
        if compile(text, file, "exec", dont_inherit=True) == code:
            _texts[file] = code, text
            return text, True
    return text, False


def _package_of(file: Path) -> list[Path]:
    """The whole package of a module, or its one file."""
    while CORE not in file.parents and (file.parent / "__init__.py").exists():
        file = file.parent
    return files_in(file)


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

    try:
        return list(visit(ast.parse(source)))
    except (SyntaxError, ValueError):  # it will be named if it is ever imported
        return []


def _resolve(name: str, importer: Path | None) -> list[Path]:
    top, *rest = name.split(".")
    if top == "cipbench":
        if rest and rest[0] in cipbench.EXPORTS:
            rest = cipbench.EXPORTS[rest[0]].split(".")
        # A script that defines a plugin also runs it, but running is no part of the plugin.
        return [] if rest[:1] in (["commands"], ["registry"]) else _module_files(CORE, rest)
    if not top or (importer and CORE in importer.parents) or top in sys.stdlib_module_names:
        return []
    spec = getattr(sys.modules.get(top), "__spec__", None) or PathFinder.find_spec(
        top, [*([str(importer.parent)] if importer else []), *sys.path]
    )
    if spec is None or not (spec.submodule_search_locations or spec.has_location):
        return []
    paths = (
        Path(path).absolute() for path in spec.submodule_search_locations or [str(spec.origin)]
    )
    local = [path for path in paths if origin(path) != "library"]
    return [file for path in local for file in files_in(path) if file.suffix in (".py", ".so")]


def _module_files(root: Path, parts: list[str]) -> list[Path]:
    """The module that a dotted name lies in."""
    for count in range(len(parts), 0, -1):
        file = root.joinpath(*parts[:count]).with_suffix(".py")
        if file.is_file():
            return [file]
    return []


@cache
def _versions(library: str) -> list[str]:
    """Those that cipbench itself needs are left out, so that pairs serve on another machine."""
    ours = (re.split(r"[^\w-]", line)[0] for line in requires("cipbench") or () if ";" not in line)
    if library in ("cipbench", "__main__", *ours) or library in sys.stdlib_module_names:
        return []
    try:
        return [version(library)]
    except PackageNotFoundError:  # as `sklearn` comes from `scikit-learn`
        return [version(name) for name in sorted(set(_distributions().get(library, ())))]


_distributions = cache(packages_distributions)
