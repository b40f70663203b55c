import importlib
import os
import sys
import time
from pathlib import Path

import pytest

from cipbench.interfaces.plugin import Plugin
from cipbench.store import source
from cipbench.store.source import plugin_digest
from helpers import plan

FILES = {
    "mine/__init__.py": """
from cipbench.interfaces.plugin import Plugin
class Mine(Plugin):
    def files(self):
        import beside
        return ["table.txt"]
""",
    "mine/deep/late.py": "",
    "mine/weights.txt": "",
    "beside.py": "",
    "table.txt": "",
    "unrelated.py": "",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: importlib.reload(importlib.import_module("mine")).Mine()
    for name in ("mine", "beside"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", FILES)
def test_an_edit_changes_the_digest_if_the_plugin_uses_the_file(load, name):
    before = plugin_digest(load())
    Path(name).write_text(FILES[name] + "# edited\n")
    after = plugin_digest(load())
    assert (after == before) == (name == "unrelated.py")
    assert after == plugin_digest(load())


def test_code_edited_since_it_was_imported_is_never_cached(load):
    running = load()
    os.utime("mine/__init__.py", (time.time(),) * 2)
    assert plugin_digest(running) != plugin_digest(running)


def test_a_class_without_source_is_never_cached():
    class Local(Plugin): ...

    typed = type("Typed", (Plugin,), {"__module__": "notebook"})
    for cls in (Local, typed):
        assert plugin_digest(cls()) != plugin_digest(cls())


def test_a_fit_depends_on_the_training_loop_but_on_no_score_or_report(monkeypatch):
    cell, read = plan("heat", "csgm"), []
    monkeypatch.setattr(source, "checksum", lambda path: read.append(path.as_posix()) or "")
    assert cell.source + source.core_digest("runs.fits")
    assert any(path.endswith("learning/training.py") for path in read)
    assert not [path for path in read if "/scores/" in path or "/reports/" in path]
