"""Each phase is made again for an edit to what makes it, and for no other."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import cipbench
from environments import output
from helpers import ROOT, made, rewrite, smoke

pytestmark = pytest.mark.usefixtures("own_registry")
ALL = {"simulate", "reference", "train", "sample", "score"}
FILES = {
    "mine.py": """
import numpy as np
import cipbench
from exact import Exact
from physics import GAIN
from tables import SIZES

BRIEF = {"cases": 3}

class Mine(cipbench.Problem):
    name, x, y_shape = "mine", cipbench.Quantity((2,)), (2,)
    presets = {"smoke": SIZES, "gpu": BRIEF}
    method_presets = {"halve": {"gpu": {"spread": 2}}}

    def simulate(self, cases):
        x = np.stack([rng.random(2) for rng in cases.rngs])
        return cipbench.Pairs(x, GAIN * x + 0)

    def reference(self, y):
        return Exact(y + 0.0)

    def scores(self, draws, x, y):
        from own import largest
        return {"largest": largest(draws)}

class Bias(cipbench.Score):
    name = "bias"

    def values(self, case):
        return (case.draws - case.x).mean()
""",
    "method.py": """
import cipbench

class Halve(cipbench.Method):
    name = "halve"
    presets = {"gpu": {"spread": 3}}

    class SampleOptions(cipbench.Options):
        spread: float = 1.0

    def fit(self, data, rng):
        self.slope = data.x.sum() / data.y.sum()

    def sample(self, y, draws, rng):
        return self.slope * y + self.sample_options.spread * rng.random((draws, 2))
""",
    "exact.py": """
import cipbench

class Exact(cipbench.Posterior):
    def __init__(self, y):
        self.y = y

    def sample(self, draws, rng):
        return self.y / 2 + rng.random((draws, 2))
""",
    "physics.py": "GAIN = 2\n",
    "tables.py": "SIZES = {'pairs': 8, 'cases': 2, 'draws': 4}\nUNUSED = 1\n",
    "own.py": "def largest(draws):\n    return draws.max()\n",
}


def run(method="halve"):
    cipbench.register("mine.py", "method.py")
    return smoke("mine", method)


@pytest.mark.parametrize(
    ("file", "old", "new", "again"),
    [
        ("mine.py", "x + 0)", "x + 1)", ALL),
        ("physics.py", "2", "3", ALL),
        ("mine.py", "y + 0.0", "y + 1.0", {"reference", "score"}),
        ("exact.py", "/ 2", "/ 3", {"reference", "score"}),
        ("method.py", "data.x.sum()", "2 * data.x.sum()", {"train", "sample", "score"}),
        ("method.py", '"gpu": {"spread": 3}', '"smoke": {"spread": 3}', {"sample", "score"}),
        ("tables.py", "'draws': 4", "'draws': 5", {"sample", "score"}),
        ("mine.py", "largest(draws)}", "2 * largest(draws)}", {"score"}),
        ("own.py", "max", "min", {"score"}),
        ("mine.py", ".mean()", ".sum()", {"score"}),
        ("mine.py", '{"spread": 2}}}', '{"spread": 4},\n\n  "cpu": {}}}  # more lines', set()),
        ("mine.py", '{"cases": 3}', '{"cases": 4}', set()),
        ("tables.py", "UNUSED = 1", "UNUSED = 2", set()),
        ("method.py", '{"spread": 3}}', '{\n"spread": 4}}', set()),
    ],
)
def test_an_edit_to_a_users_plugin(file, old, new, again):
    for name, text in FILES.items():
        Path(name).write_text(text)
    before = run()
    assert FILES[file].count(old) == 1
    rewrite(file, FILES[file].replace(old, new))
    after = run()
    assert made(after) == again and (after["metrics"] != before["metrics"]) == bool(again)
    for method, record in (("halve", after), ("reference", run("reference"))):
        assert record["metrics"] == smoke("mine", method, store="fresh")["metrics"]


@pytest.mark.parametrize(
    ("use", "file", "old", "new"),
    [
        ("self.presets['gpu']['cases']", "mine.py", '{"cases": 3}', '{"cases": 4}'),
        ("self.reference(x).y", "exact.py", "self.y = y", "self.y = y + 1"),
        ("getattr(self, 'scores')(x, x, x)['largest']", "own.py", "max", "min"),
        ("__import__('ow' + 'n').largest(x)", "own.py", "max", "min"),
    ],
)
def test_a_part_that_the_simulator_uses_is_part_of_it(use, file, old, new):
    for name, text in FILES.items():
        Path(name).write_text(text.replace("x + 0)", f"x + {use})"))
    before = run()
    rewrite(file, Path(file).read_text().replace(old, new))
    sys.modules.pop("own", None)
    assert run()["fingerprint"] != before["fingerprint"]


def test_a_class_that_only_looks_like_a_score_is_part_of_its_method():
    nets = (
        "NETS = {}\nclass Score:\n"
        "    def __init_subclass__(cls): NETS[cls.__name__.lower()] = cls\n"
        "class Net(Score):\n    def gain(self): return 1\n"
    )
    for name, text in FILES.items():
        Path(name).write_text(text)
    source = nets + FILES["method.py"].replace("self.slope * y", "NETS['net']().gain() * y")
    Path("method.py").write_text(source)
    before = run()
    rewrite("method.py", source.replace("return 1", "return 2"))
    assert run()["metrics"] != before["metrics"]


KEYS = """
import json
from cipbench.runs.data import data_key
from cipbench.runs.fits import _portable_key
from cipbench.runs.plan import plan_cells, plan_task
from cipbench.store.source import core_digest
task = plan_task("ct", "smoke", {})
data, [cell] = data_key(task, "train"), plan_cells(task, ["csgm"], 0, {})
keys = {"simulate": [data], "train": [_portable_key(cell)]}
keys["reference"] = [data, task.reference.digest, core_digest("runs.references")]
keys["sample"] = [*keys["train"], core_digest("runs.draws")]
keys["score"] = [keys["reference"], keys["sample"], task.source.digest, core_digest("runs.scoring")]
print(json.dumps(keys))
"""


def test_edits_to_cipbench_itself():
    unwanted = shutil.ignore_patterns("__pycache__", "*.npz")
    for folder in (ROOT / "cipbench", *ROOT.glob("p*s/cipbench_*")):
        shutil.copytree(folder, folder.name, ignore=unwanted)
    Path("cipbench_ct/references/test-00.npz").touch()

    def keys():
        return json.loads(output(sys.executable, "-c", KEYS, PYTHONPATH=str(Path.cwd())))

    def changed(*edits):
        nonlocal before
        for file, old, new in edits:
            text = Path(file).read_text()
            assert old in text
            rewrite(file, text.replace(old, new, 1) if old else f"{text}\n# edited\n")
        earlier, before = before, keys()
        return {phase for phase in before if before[phase] != earlier[phase]}

    before = keys()
    assert not changed(
        ("cipbench_ct/tuning.toml", "batch = 512", "batch = 768"),
        ("cipbench_ct/__init__.py", '"pairs": 10_000', '"pairs": 20_000'),
        ("cipbench_csgm/__init__.py", '"examples": 1_500_000', '"examples": 2_000_000'),
        ("cipbench/learning/method.py", '"budget_scale": 8', '"budget_scale": 9'),
        ("cipbench/interfaces/problem.py", '"cases": 256', '"cases": 128'),
        *((f"cipbench/{name}.py", "", "") for name in ("support/progress", "reports/tables")),
        *((f"cipbench/{name}.py", "", "") for name in ("results/ranking", "reports/columns")),
    )
    for file, phases in {
        "cipbench_ct/lesion_test.py": {"score"},
        "cipbench/scores/proper.py": {"score"},
        "cipbench_ct/references/test-00.npz": {"reference", "score"},
        "cipbench/references/stored.py": {"reference", "score"},
        "cipbench/mcmc/sampler.py": {"reference", "score"},
        "cipbench/runs/draws.py": {"sample", "score"},
        "cipbench/diffusion/solvers.py": {"train", "sample", "score"},
        "cipbench_ct/projector.py": ALL,
    }.items():
        assert changed((file, "", "")) == phases, file
