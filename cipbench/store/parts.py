"""Leaves out of a plugin's source the parts that a phase does not use, such as its presets.

The source is cut into statements that define names and mention others. A part is left out, with
the imports, constants, functions and modules that only it mentions, unless what stays mentions it.
So is a script in the package. Going by bare names errs towards keeping.
"""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cipbench.store.audit import RAN

TUNING = frozenset({"presets", "method_presets", "problem_presets"})
HOOKS = frozenset({"cipbench_problems", "cipbench_methods", "cipbench_scores"})
SCORES = frozenset({"scores", "own_scores", "Score"})
METHODS = frozenset({"Method", "LearnedMethod", "GuidedSampler", "DiffusionPrior"})
REFERENCE = frozenset({"reference"})
MEMBERS = TUNING | REFERENCE | SCORES - {"Score"}
DATA = {"presets": "tuning.toml", "reference": "references"}  # the files that belong to a part


@dataclass(frozen=True, eq=False)
class Statement:
    defines: frozenset[str]
    mentions: frozenset[str]
    """Names, attributes and imported modules; and the words in its texts, each after a dot."""
    imports: tuple[str, ...]
    lines: range
    kind: frozenset[str] = frozenset()
    """What it can be left out as: a member by its name, and a class by those of its bases."""
    idle: bool = False
    """Whether running it does nothing but define its names."""


def used(
    texts: Mapping[Path, bytes],
    own: Collection[Path],
    unused: Collection[str],
    reached: Collection[str] = (),
) -> dict[Path, tuple[bytes, list[str]]]:
    """Each module that stays, with what stays of its text and of its imports.

    Args:
        own: The modules that define the plugin, which always stay.
        unused: Names of members, hooks and base classes, from the sets above.
        reached: Names that are known to be in use, whether or not the source shows it.
    """
    parts: dict[Statement, Path] = {}
    wholes: dict[Path, Statement] = {}
    for file, text in texts.items():
        rest, *statements = _statements(text)
        stays = file in own or file.name == "__init__.py"
        names = frozenset({file.stem, f".{file.stem}"})
        wholes[file] = Statement(names, rest.mentions, rest.imports, range(0), idle=not stays)
        parts |= dict.fromkeys([wholes[file], *statements], file)

    scripts = {
        w for f, w in wholes.items() if w.idle and ".__main__" in w.mentions and str(f) not in RAN
    }
    out = scripts | {part for part in parts if part.kind.intersection(unused)}
    while True:
        gone = [part for part in parts if part in out or wholes[parts[part]] in out]
        mentioned = frozenset().union(*(part.mentions for part in gone))
        if not (more := {p for p in parts if p.idle and p.defines & mentioned} - out):
            break
        out |= more
    while True:
        kept = [part for part in parts if part not in out and wholes[parts[part]] not in out]
        mentioned = frozenset(reached).union(*(part.mentions for part in kept))
        if not (back := {part for part in out if part.defines & mentioned}):
            break
        out -= back

    found = {}
    for file in (file for file in texts if wholes[file] not in out):
        cut = {line for part in out if parts[part] == file for line in part.lines}
        lines = (line for n, line in enumerate(texts[file].splitlines(True)) if n not in cut)
        imports = [name for part in kept if parts[part] == file for name in part.imports]
        found[file] = b"".join(lines), imports
    return found


@cache
def imports_of(text: bytes) -> list[str]:
    """Dotted names that a file imports anywhere, but for those used only in annotations."""
    return list(_uses(_parsed(text), (), ast.expr)[1])


def _parsed(text: bytes) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):  # it will be named if it is ever imported
        return ast.Module([], [])


@cache
def _statements(text: bytes) -> list[Statement]:
    """First, all that can never be left out."""
    tree = _parsed(text)
    lines, found = text.splitlines(), dict[ast.AST, Statement]()
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    members = [
        member for node in classes if not _bases(node) & (SCORES | METHODS) for member in node.body
    ]
    members += [
        m for node in classes for m in node.body if _defined(m) & TUNING and m not in members
    ]
    for node in [*members, *tree.body]:
        kind = _defined(node) & (MEMBERS if node in members else HOOKS)
        kind |= _bases(node) & (SCORES | METHODS) if isinstance(node, ast.ClassDef) else set()
        idle = node not in members and _is_idle(node)
        if (kind or idle) and (own := _lines_of(node, lines)):
            names = _defined(node) | {f".{name}" for name in _defined(node) if node not in members}
            found[node] = Statement(names, *_uses(node, found), own, kind, idle)
    return [Statement(frozenset(), *_uses(tree, found), range(0)), *found.values()]


def _defined(node: ast.stmt) -> frozenset[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return frozenset({node.name})
    if isinstance(node, ast.Import | ast.ImportFrom):
        return frozenset(alias.asname or alias.name.partition(".")[0] for alias in node.names)
    targets = getattr(node, "targets", [getattr(node, "target", None)])
    plain = isinstance(node, ast.Assign | ast.AnnAssign) and all(
        isinstance(t, ast.Name) for t in targets
    )
    return frozenset(getattr(target, "id", "") for target in targets if plain)


def _bases(node: ast.ClassDef) -> frozenset[str]:
    return frozenset(ast.unparse(base).rpartition(".")[2] for base in node.bases)


def _is_idle(node: ast.stmt) -> bool:
    if isinstance(node, ast.FunctionDef):
        return not node.decorator_list
    calls = any(isinstance(inner, ast.Call) for inner in ast.walk(node))
    return bool(_defined(node)) and not calls and not isinstance(node, ast.ClassDef)


def _lines_of(node: ast.stmt, lines: list[bytes]) -> range:
    """With the comments and empty lines above it. None if it shares a line."""
    start = min(one.lineno for one in [node, *getattr(node, "decorator_list", ())]) - 1
    before = lines[node.lineno - 1][: node.col_offset]
    after = lines[(end := node.end_lineno or 0) - 1][node.end_col_offset :]
    if before.strip() or after.strip()[:1] not in b"#":
        return range(0)
    while start and lines[start - 1].strip()[:1] in b"#":
        start -= 1
    return range(start, end)


def _uses(
    node: ast.AST, apart: Collection[ast.AST], skipped: Any = ()
) -> tuple[frozenset[str], tuple[str, ...]]:
    """What it mentions and imports, outside the statements that stand `apart`."""
    mentions, imports = set(), []
    for inner in _walk(node, apart, skipped):
        if isinstance(inner, ast.Name | ast.Attribute):
            mentions.add(inner.id if isinstance(inner, ast.Name) else inner.attr)
        elif isinstance(inner, ast.Constant) and isinstance(inner.value, str):
            if not re.search(r"\s", inner.value) or re.search(r"\.py\b|-m ", inner.value):
                mentions |= {f".{word}" for word in re.findall(r"\w+", inner.value)}
        elif isinstance(inner, ast.Call) and ast.unparse(inner.func).endswith("attr"):
            mentions |= {str(getattr(argument, "value", "")) for argument in inner.args}
        elif isinstance(inner, ast.Import | ast.ImportFrom):
            names = [
                f"{getattr(inner, 'module', '') or ''}.{one.name}".lstrip(".")
                for one in inner.names
            ]
            mentions |= {part for name in names for part in name.split(".")}
            # A relative import stays in its package, which is covered whole.
            imports += [] if getattr(inner, "level", 0) else names
    return frozenset(mentions), tuple(imports)


def _walk(node: ast.AST, apart: Collection[ast.AST], skipped: Any) -> Iterator[ast.AST]:
    yield node
    only_types = (
        isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING"
    )
    for child in getattr(node, "orelse", ()) if only_types else ast.iter_child_nodes(node):
        if child not in apart and not isinstance(child, skipped):
            yield from _walk(child, apart, skipped)
