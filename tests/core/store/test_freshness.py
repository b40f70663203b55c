"""Whatever has been edited, an answer from the store is the answer of a fresh one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cipbench
from cipbench.support.seeds import stream
from helpers import ROOT, made, npy, process, rewrite, rows, rows_of, smoke

pytestmark = pytest.mark.usefixtures("own_registry")

METHOD = """
import os
import numpy as np
import cipbench
from helper import GAIN

class Edited(cipbench.Method):
    name = "edited"

    class FitOptions(cipbench.Options):
        checkpoint: str = "checkpoint.npy"
        scale: float = 1.0

    class SampleOptions(cipbench.Options):
        spread: float = 1.0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.spread = self.sample_options.spread

    def fit(self, data, rng):
        if os.environ.get("FAIL_IN") == "fit":
            raise OSError("no licence")
        terms = np.load(self.fit_options.checkpoint), np.load("undeclared.npy"), data.x.mean()
        self.level = self.fit_options.scale * sum(terms) + rng.random() + {code}

    def sample(self, y, draws, rng):
        import late
        self.cases = getattr(self, "cases", 0) + 1
        if os.environ.get("FAIL_IN") == "sample" and self.cases == 3:
            raise OSError("no licence")
        noise = self.spread * rng.standard_normal((draws, 2))
        return GAIN * y + self.level + late.SHIFT + np.load("table.npy") + noise
"""
FILES = {
    "method.py": lambda n: METHOD.format(code=n),
    "helper.py": lambda n: f"from deep import BASE\nGAIN = BASE + {n}\n",
    "deep.py": lambda n: f"BASE = {n}\n",
    "late.py": lambda n: f"SHIFT = {n}\n",
    **dict.fromkeys(
        ["checkpoint.npy", "undeclared.npy", "table.npy"], lambda n: npy(np.float64(n))
    ),
    "runs.csv": lambda n: pairs(n),
}
OPTIONS = ("method.scale", "method.spread", "problem.pairs", "problem.draws")


def pairs(mended):
    """Only a few training rows differ."""
    values = np.random.default_rng(0).uniform(1, 2, (60, 4))
    groups = np.arange(60) // 3
    values[groups == 1, 0] += mended / 100
    lines = [
        ",".join(f"{v:.4f}" for v in row) + f",{g}" for row, g in zip(values, groups, strict=True)
    ]
    return "\n".join(["x1,x2,y1,y2,run", *lines])


DATA = {"problem.path": "runs.csv", "problem.groups": "run"}


def write(**versions):
    for name, content in FILES.items():
        if name.partition(".")[0] in versions or not Path(name).exists():
            rewrite(name, content(versions.get(name.partition(".")[0], 0)))


def run(settings=None, **arguments):
    cipbench.register("method.py")
    return smoke("pairs", "edited", DATA | (settings or {}), **arguments)


def expected(state, seed):
    """The draws' mean error by hand, so that no cache of Python's can be wrong on both sides."""
    sizes = {"problem.pairs": 40 + state["problem.pairs"]}
    data = cipbench.export("pairs", preset="smoke", settings=DATA | sizes, store="by-hand")
    shutil.rmtree("by-hand")
    terms = state["checkpoint"] + state["undeclared"] + data["x_train"].mean()
    level = (1 + state["method.scale"]) * terms + stream("fit", "edited", seed).random()
    level += state["method"] + state["late"] + state["table"]
    errors = []
    for index, (x, y) in enumerate(zip(data["x_test"], data["y_test"], strict=True)):
        noise = stream("sample", "edited", seed, index).standard_normal(
            (4 + state["problem.draws"], 2)
        )
        mean = (
            (state["helper"] + state["deep"]) * y
            + level
            + (1 + state["method.spread"]) * noise.mean(0)
        )
        errors.append(np.linalg.norm(mean - x) / np.linalg.norm(x))
    return np.mean(errors)


@pytest.mark.parametrize("series", range(3))
def test_random_edits_between_runs(series, monkeypatch):
    rng = np.random.default_rng(series)
    state = dict.fromkeys([*(name.partition(".")[0] for name in FILES), *OPTIONS], 0)
    write()
    reused = 0
    for step in range(24):
        for name in rng.choice(list(state), rng.integers(3)):
            state[name] = int(rng.integers(2))  # few values, so that old states come back
            write(**{name: state[name]})
        seed, failure = int(rng.integers(2)), rng.choice(["fit", "sample", "", "", ""])
        starts = (1, 1, 40, 4)
        settings = {key: start + state[key] for key, start in zip(OPTIONS, starts, strict=True)}
        if failure:
            with monkeypatch.context() as patch:
                patch.setenv("FAIL_IN", str(failure))
                run(settings, seed=seed)
            state["table"] = int(rng.integers(2))  # before the broken work is resumed
            write(table=state["table"])
        if step % 8 == 7:
            words = " ".join(f"--set {key}={value}" for key, value in (DATA | settings).items())
            line = f"run --plugin method.py --problem pairs --method edited --preset smoke {words}"
            [record] = json.loads(process(f"{line} --seed {seed} --json", check=True).stdout)
            assert not made(run(settings, seed=seed))
        else:
            record = run(settings, seed=seed)
        reused += record["reused"]["train"]
        fresh = run(settings, seed=seed, store=f"fresh-{step}")
        assert record["per_case"] == fresh["per_case"], (step, state)
        assert record["metrics"]["nrmse"] == pytest.approx(expected(state, seed), rel=1e-4)
    assert reused  # or a store that keeps nothing would pass


@pytest.mark.parametrize("name", [name.partition(".")[0] for name in FILES])
def test_seeds_from_before_an_edit_leave_the_row(name):
    write()
    first = [run(seed=seed) for seed in (0, 1)]
    assert [row["seeds"] for row in rows_of("edited")] == [[0, 1]]
    write(**{name: 1})
    mended = run()
    assert mended["fingerprint"] == first[0]["fingerprint"] and "sample" in made(mended)
    assert mended["metrics"] in [row["metrics"] for row in rows_of("edited")]
    # Other training pairs are another benchmark, with a table of its own.
    assert len(rows_of("edited")) == len(rows_of("prior")) == 1 + (name == "runs")


def test_an_edit_that_was_not_loaded_is_not_stored_as_if_it_were():
    write()
    before = run()
    write(helper=1)
    assert smoke("pairs", "edited", DATA, seed=0, fresh=True)["metrics"] == before["metrics"]
    assert run()["metrics"] == run(store="other")["metrics"] != before["metrics"]


def test_spellings_of_a_path_are_one_problem_and_one_row():
    write()
    Path("link.csv").symlink_to("runs.csv")
    for seed, path in enumerate(
        ["runs.csv", "./runs.csv", str(Path("runs.csv").absolute()), "link.csv"]
    ):
        spelled = {"problem.path": path, "method.checkpoint": "./" * seed + "checkpoint.npy"}
        assert ("simulate" in made(run(spelled, seed=seed))) == (seed == 0)
    assert sorted((row["name"], len(row["seeds"])) for row in rows()) == [
        ("edited", 4),
        ("prior", 4),
    ]


def test_two_plugins_each_get_the_helper_beside_them():
    source = (
        "import cipbench, numpy as np\nfrom helper import A\n"
        "class M(cipbench.Method):\n    name = 'm{}'\n"
        "    def sample(self, y, draws, rng):\n"
        "        import helper\n        return np.full((draws, 10), A + helper.A)\n"
    )
    for number in (1, 2):
        Path(str(number)).mkdir()
        Path(f"{number}/helper.py").write_text(f"A = {number}")
        Path(f"{number}/m.py").write_text(source.format(number))
    cipbench.register("1/m.py", "2/m.py")
    for number in (1, 2, 1):
        assert (
            cipbench.sample("gaussian", f"m{number}", np.zeros(10), preset="smoke") == 2 * number
        ).all()


NOTEBOOK = """
import numpy as np
import cipbench

FITS = []

class Twice(cipbench.Problem):
    name, x, y_shape = "twice", cipbench.Quantity((2,)), (2,)
    def simulate(self, cases):
        x = np.stack([rng.random(2) for rng in cases.rngs])
        return cipbench.Pairs(x, 2 * x)

class Halve(cipbench.Method):
    name, shift = "halve", 0
    def fit(self, data, rng):
        FITS.append(1)
    def sample(self, y, draws, rng):
        return y / 2 + self.shift + SPREAD * rng.standard_normal((draws, 2))
"""


def test_a_notebooks_classes_are_stored_once_and_follow_every_change():
    cell = {"__name__": "notebook", "SPREAD": 0.1}
    exec(NOTEBOOK, cell)
    first, *_ = [smoke(cell["Twice"], cell["Halve"], seed=seed) for seed in range(5)]
    assert [row["seeds"] for row in rows_of("halve")] == [[0, 1, 2, 3, 4]]
    assert len(list(Path(".cipbench/data").iterdir())) == 2
    exec(NOTEBOOK, cell)
    assert not made(smoke(cell["Twice"], cell["Halve"]))
    seen = [first["metrics"]]
    for change in ("SPREAD = 0.2", "Halve.shift = 1", NOTEBOOK.replace("y / 2", "y / 3")):
        exec(change, cell)
        metrics = smoke(cell["Twice"], cell["Halve"])["metrics"]
        assert metrics not in seen
        seen.append(metrics)
    assert [row["seeds"] for row in rows_of("halve")] == [[0]]


def test_two_objects_of_a_class_are_two_rows():
    exec(NOTEBOOK, cell := {"__name__": "notebook", "SPREAD": 0.1})
    near, far = cell["Halve"](), cell["Halve"]()
    near.shift, far.shift = 0.0, 5.0
    for seed in (0, 1):
        cipbench.run(cell["Twice"](), [near, far], preset="smoke", seed=seed)
    found = [(row["name"], row["seeds"]) for row in rows_of("halve")]
    assert found == [("halve (shift=0.0)", [0, 1]), ("halve (shift=5.0)", [0, 1])]
    assert len(list(Path(".cipbench/data").iterdir())) == 2


def test_a_size_that_the_simulator_reads_is_in_its_key():
    class Follows(cipbench.Problem):
        name, x, y_shape = "follows", cipbench.Quantity((1,)), (1,)

        def simulate(self, cases):
            x = np.add(cases.indices, self.options.pairs * (cases.split != "train"))[:, None]
            return cipbench.Pairs(x, x)

    for count in (5, 9):
        assert cipbench.export(Follows, settings={"problem.pairs": count})["x_test"][0] == count


def test_a_score_that_failed_once_is_tried_again_and_one_that_was_edited_is_not_averaged(
    monkeypatch,
):
    source = (
        "import cipbench, os\nclass S(cipbench.Score):\n    name = 's'\n"
        "    def __call__(self, *_): return {} / int(os.environ['DIVISOR'])"
    )
    Path("s.py").write_text(source.format(1))
    cipbench.register("s.py")
    for divisor, value in (("0", None), ("1", 1)):
        monkeypatch.setenv("DIVISOR", divisor)
        assert smoke("gaussian", "gaussian")["metrics"].get("s") == value
    Path("s.py").write_text(source.format(3))
    cipbench.register("s.py")
    smoke("gaussian", "gaussian", seed=1)
    assert [(row["seeds"], row["metrics"]["s"]) for row in rows_of("gaussian")] == [([0, 1], 3)]


def test_an_edit_to_a_constant_reaches_compiled_physics():
    package = Path(
        shutil.copytree(
            ROOT / "problems/cipbench_helmholtz",
            "cipbench_helmholtz",
            ignore=shutil.ignore_patterns("references"),
        )
    )
    code = (
        "from cipbench_helmholtz.phantom import moduli;"
        "from cipbench_helmholtz.prior import NerveHead;"
        "print(moduli(NerveHead.high[None]).sum())"
    )

    def total():
        env = os.environ | {"PYTHONPATH": "."}
        return float(subprocess.check_output([sys.executable, "-c", code], env=env))

    before = total()
    (package / "grid.py").write_text((package / "grid.py").read_text().replace("1.75 /", "3.500 /"))
    assert list(package.glob("__pycache__/*.nbi")) and abs(total() / before - 1) > 0.01


def test_a_plugin_with_a_logger_is_reused_by_another_process():
    Path("m.py").write_text(
        "import logging, cipbench\nLOG = logging.getLogger('mine')\n"
        "class M(cipbench.Method):\n    name = 'm'\n"
        "    def sample(self, y, draws, rng):\n"
        "        LOG.info('drawing')\n        return y + rng.standard_normal((draws, 10))\n"
    )
    line = "run --plugin m.py --problem gaussian --method m --preset smoke --json"
    first, second = (json.loads(process(line, check=True).stdout)[0] for _ in range(2))
    assert made(first) and not made(second)
