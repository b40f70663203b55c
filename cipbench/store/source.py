"""A digest of the code that a result depends on, as this process runs it."""

import glob
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, packages_distributions, requires, version
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from cipbench.interfaces.plugin import Plugin
from cipbench.store.audit import RAN, STARTED
from cipbench.store.inputs import Files, files_in
from cipbench.store.objects import PROCESS, Reach, fingerprint, names_in
from cipbench.store.origins import CORE, defining_file, origin
from cipbench.store.parts import DATA, HOOKS, MEMBERS, TUNING, imports_of, used
from cipbench.support.files import content, digest

Imports = Mapping[Path, list[str]]
SILENT = {CORE / "support" / name for name in ("progress.py", "errors.py")}  # they shape no result
_texts: dict[Path, tuple[CodeType, bytes]] = {}  # the text that running code was compiled from
_own_doing: dict[tuple[str, str], str] = {}


@dataclass(frozen=True)
class Source:
    digest: str
    files: Files
    names: frozenset[str] = frozenset()
    """The attributes and globals that the user's own functions mention."""


def plugin_source(
    cls: type[Plugin],
    declared: Iterable[str] = (),
    state: Mapping[str, Any] | None = None,
    unused: frozenset[str] = frozenset(),
) -> Source:
    """Covers the plugin's package, what it imports of the core and of local code, the variables
    that its functions use, the libraries that it imports, its `declared` files and any `state`.

    Its tuning is left out, since keys hold the options that result. So are the `unused` parts.
    """
    unused |= TUNING | HOOKS
    while True:
        reach = reach_of(cls, unused).add("state", state)
        functions = (code for code in reach.code if isinstance(code, FunctionType))
        names = frozenset().union(*(names_in(function.__code__) for function in functions))
        if not names & unused & MEMBERS:
            break
        unused -= names & MEMBERS
    code, _ = code_of(cls, reach)
    drop_stale_caches(file for file in code if file.suffix == ".py" and origin(file) == "user")
    modules = {f: _text(f) for f in code if f.suffix == ".py" and not _in_core(f)}
    own = {*filter(None, map(defining_file, cls.__mro__)), *reach.files}
    reached = {name for one in reach.code for name in one.__qualname__.split(".")}
    kept = used({file: text for file, (text, _) in modules.items()}, own, unused, reached)
    imports = {file: kept.get(file, (b"", []))[1] for file in modules}
    code, libraries = code_of(cls, reach, imports)
    apart = {DATA[part] for part in unused & DATA.keys()}
    files = {
        file: _checksum(file)
        for file in code
        if (
            file in kept
            if file in modules
            else file.suffix == ".py" or not apart & {*file.parts[-2:]}
        )
    }
    cut = {file: sha256(kept[file][0]).hexdigest() for file in kept if modules[file][1]}
    data = [{f: content(f) for f in files_in(Path(p).expanduser().resolve())} for p in declared]
    summary = digest(
        cls.__qualname__,
        sorted((file.name, cut.get(file) or _untuned(file)) for file in files),
        {label: _own_doing.get((label, now), now) for label, now in reach.digests.items()},
        [list(held.values()) for held in data],
        [version(name) for name in cls.depends_on],
        [_versions(name) for name in sorted(libraries)],
    )
    return Source(summary, files | {file: held[file] for held in data for file in held}, names)


def core_digest(module: str) -> str:
    """Covers a core module, named as in `runs.data`, and the core modules that it imports."""
    return digest(sorted((file.name, _untuned(file)) for file in _core_closure(module)))


@cache
def _core_closure(module: str) -> set[Path]:
    return with_imports(_core_files(module))[0]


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


def reach_of(cls: type[Plugin], unused: Collection[str] = ()) -> Reach:
    files = {parent: defining_file(parent) for parent in cls.__mro__ if issubclass(parent, Plugin)}
    installed = [parent for parent, file in files.items() if file and origin(file) == "library"]
    packages = {parent.__module__.partition(".")[0] for parent in installed}
    return Reach(packages, skipped=unused).add("", cls)


def code_of(
    cls: type[Plugin], reach: Reach, imports: Imports | None = None
) -> tuple[set[Path], set[str]]:
    """A plugin's files, and the libraries that they import."""
    parents = (defining_file(parent) for parent in cls.__mro__ if issubclass(parent, Plugin))
    files = {file for own in {*filter(None, parents), *reach.files} for file in _package_of(own)}
    found = {name: _resolve(name, None) for name in reach.imports}
    files, libraries = with_imports(files.union(*found.values()), imports)
    return files, libraries | {name.partition(".")[0] for name in found if not found[name]}


def overlook_changes(before: Reach, after: Reach) -> None:
    """What a plugin does to its own variables, such as filling a cache, is no edit of it."""
    for label, then in before.digests.items():
        if (now := after.digests.get(label, then)) != then:
            _own_doing[label, now] = _own_doing.get((label, then), then)


def with_imports(
    files: Iterable[Path], imports: Imports | None = None
) -> tuple[set[Path], set[str]]:
    """With all that they import of cipbench and of local code; and the libraries left out.
    `imports` stand in for those of some modules."""
    found, libraries, waiting = set(), set(), list(files)
    resolve = cache(_resolve)  # only for now, since files come and go
    while waiting:
        file = waiting.pop()
        if file not in found and file not in SILENT:
            found.add(file)
            if file.suffix == ".py":
                for name in (
                    imports[file] if imports and file in imports else imports_of(_text(file)[0])
                ):
                    top = name.partition(".")[0]
                    waiting += (more := resolve(name if top == "cipbench" else top, file.parent))
                    if not more and origin(file) != "cipbench":
                        libraries.add(top)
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


@cache
def _in_core(file: Path) -> bool:
    return file.is_relative_to(CORE)


def _untuned(file: Path) -> str:
    """The checksum, which for a core module is without the presets that plugins inherit."""
    text, runs = _text(file) if _in_core(file) else (b"", False)
    if runs and b"presets" in text:
        return sha256(used({file: text}, [file], TUNING)[file][0]).hexdigest()
    return _checksum(file)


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


def _resolve(name: str, folder: Path | None) -> list[Path]:
    """The files that an import may run, from a module in that folder."""
    top, _, rest = name.partition(".")
    if top == "cipbench":
        return _core_files(rest)
    if not top or top in sys.stdlib_module_names or (folder and _in_core(folder)):
        return []
    spec = getattr(sys.modules.get(top), "__spec__", None) or PathFinder.find_spec(
        top, [*([str(folder)] if folder else []), *sys.path]
    )
    if spec is None or not (spec.submodule_search_locations or spec.has_location):
        return []
    paths = (
        Path(path).absolute() for path in spec.submodule_search_locations or [str(spec.origin)]
    )
    local = [path for path in paths if origin(path) != "library"]
    return [file for path in local for file in files_in(path) if file.suffix in (".py", ".so")]


@cache
def _core_files(name: str) -> list[Path]:
    """The module of cipbench that a dotted name lies in, or all of a toolkit."""
    place = CORE
    for part in filter(None, name.split(".")):
        for inner in _exports(place).get(part, [part]):
            if (place := place / inner).with_suffix(".py").is_file():
                # A script that defines a plugin also runs it, but running is no part of the plugin.
                return [] if place.parent.name == "commands" else [place.with_suffix(".py")]
    return [] if place in (CORE, CORE / "registry") else sorted(place.rglob("*.py"))


@cache
def _exports(package: Path) -> dict[str, list[str]]:
    stub = package / "__init__.pyi"
    lines = re.findall(r"from \.(\S+) import (\w+)", stub.read_text() if stub.exists() else "")
    return {name: module.split(".") for module, name in lines}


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
