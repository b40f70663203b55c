import importlib
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch

from cipbench.runs.plan import plan_task
from cipbench.store import source
from helpers import SIMULATED, plan, simulate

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


def plugin_digest(plugin):
    return source.plugin_source(type(plugin), plugin.files()).digest


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def load():
        importlib.reload(importlib.import_module("beside"))
        return importlib.reload(importlib.import_module("mine")).Mine()

    yield load
    for name in ("mine", "beside"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", FILES)
def test_an_edit_changes_the_digest_if_the_plugin_uses_the_file(load, name):
    before = plugin_digest(load())
    Path(name).write_text(FILES[name] + "# edited\n")
    after = plugin_digest(load())
    assert (after == before) == (name == "unrelated.py")
    assert after == plugin_digest(load())


def test_the_digest_is_of_the_code_that_runs_and_not_of_the_file(load):
    running = load()
    before = plugin_digest(running)
    Path("mine/__init__.py").write_text(FILES["mine/__init__.py"] + "# edited\n")
    assert plugin_digest(running) == before != plugin_digest(load())


def test_compiling_with_numba_changes_no_key(load):
    Path("beside.py").write_text("import numba\ntwice = numba.njit(lambda a: 2 * a + a)")
    plugin = load()
    before = plugin_digest(plugin)
    assert importlib.import_module("beside").twice(np.ones(1)) == 3
    assert plugin_digest(plugin) == before


def test_a_library_goes_by_its_version(load, monkeypatch):
    Path("beside.py").write_text("import sklearn")
    before = plugin_digest(load())
    monkeypatch.setattr(source, "_versions", lambda name: ["2"] * (name == "sklearn"))
    assert plugin_digest(load()) != before
    monkeypatch.undo()
    assert source._versions("sklearn") == [version("scikit-learn")]


@pytest.mark.parametrize("name", SIMULATED)
def test_running_a_problem_changes_none_of_its_keys(name):
    task = plan_task(name, "smoke", {})
    task.problem.noise and task.problem.noise.resample(torch.ones(task.problem.y_shape), None)
    simulate(task.problem, 2)
    assert plan_task(name, "smoke", {}).key == task.key


def test_a_fit_depends_on_the_training_loop_but_on_no_score_or_report(monkeypatch):
    cell, read = plan("heat", "csgm"), []
    monkeypatch.setattr(source, "_checksum", lambda path: read.append(path.as_posix()) or "")
    assert cell.source.digest + source.core_digest("runs.fits")
    assert any(path.endswith("training/step.py") for path in read)
    assert not [path for path in read if "/scores/" in path or "/reports/" in path]
