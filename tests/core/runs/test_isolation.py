"""What one plugin does cannot reach the runner, the next plugin or the command's output."""

import csv
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import cipbench
from cipbench import Method, Options
from cipbench_heat import Heat
from cipbench_toy.gaussian import Gaussian
from helpers import process, rows_of, smoke


def doing(deed, **more):
    """The exact answer to the gaussian problem, after `deed(method)` in `fit`."""

    class Doer(Method):
        name = "doer"

        def fit(self, data, rng):
            deed(self)

        def sample(self, y, draws, rng):
            return rng.normal(y / 2, 0.05**0.5, (draws, 10))

    return type("Doer", (Doer,), more)


def square(method):
    variance = method.problem.noise.sd
    variance **= 2


def settings():
    return (
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_float32_matmul_precision(),
        torch.backends.cudnn.allow_tf32,
        np.geterr(),
        Path.cwd(),
    )


DEEDS = {
    "noise in place": square,
    "noise rebound": lambda m: setattr(m.problem.noise, "sd", np.array(9.0)),
    "noise through torch": lambda m: torch.as_tensor(m.problem.noise.sd).mul_(9),
    "latents": lambda m: m.problem.latents.low.fill(0),
    "threads": lambda m: torch.set_num_threads(torch.get_num_threads() + 1),
    "dtype": lambda m: torch.set_default_dtype(torch.float64),
    "grad": lambda m: torch.set_grad_enabled(False),
    "deterministic": lambda m: torch.use_deterministic_algorithms(True),
    "matmul": lambda m: torch.set_float32_matmul_precision("medium"),
    "errors": lambda m: np.seterr(all="raise"),
    "folder": lambda m: os.chdir(".."),
}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return followers([], store=tmp_path_factory.mktemp("store"))


def followers(first, **arguments):
    methods, brief = [*first, "gaussian", "direct"], {"direct.examples": 512}
    records = cipbench.run("gaussian", methods, preset="smoke", settings=brief, **arguments)
    return [(record["metrics"], record["hardware"]) for record in records[-2:]]


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("deed", DEEDS)
def test_the_next_rows_are_undisturbed(deed, undisturbed):
    before = settings()
    assert followers([doing(DEEDS[deed])]) == undisturbed
    assert settings() == before and Gaussian.latents.low[0] == -np.inf
    [row] = rows_of("doer")
    assert (row["status"] == "failed") == (deed in ("noise in place", "latents"))
    assert row["hardware"]["threads"] == before[0] + (deed == "threads")


def test_a_score_cannot_change_the_problem(undisturbed, own_registry):
    class Squares(cipbench.Score):
        name = "squares"

        def __call__(self, draws, x, y, problem):
            problem.noise.sd **= 2

    cipbench.register(Squares)
    assert followers([]) == undisturbed


def test_the_callers_settings_reach_no_row(undisturbed):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            assert followers([]) == undisturbed
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_what_a_file_sets_as_it_loads_holds_for_it_alone(undisturbed, own_registry):
    Path("double.py").write_text(
        "import cipbench, torch\n"
        "torch.set_default_dtype(torch.float64); torch.set_num_threads(7)\n"
        "class Double(cipbench.Method):\n"
        "    name = 'double'\n"
        "    def sample(self, y, draws, rng):\n"
        "        return torch.nn.Linear(10, 10)(torch.randn(draws, 10).double()).detach()\n"
    )
    before = settings()
    cipbench.register("double.py")
    assert followers(["double"]) == undisturbed and settings() == before
    assert rows_of("double")[0]["status"] == "ok"


def test_a_method_cannot_change_its_recorded_options():
    class Layers(Options):
        widths: list[int] = [4]

    cls = doing(lambda method: method.fit_options.widths.append(1), FitOptions=Layers)
    assert smoke("gaussian", cls)["options"]["fit"] == {"widths": [4]}


def test_float32_means_float32():
    def require_no_tf32(method):
        assert torch.backends.cudnn.conv.fp32_precision != "tf32"

    assert smoke("gaussian", doing(require_no_tf32))["error"] is None


def test_a_row_is_labelled_with_the_precision_that_it_used(monkeypatch):
    monkeypatch.setattr("cipbench.runs.machine.fastest_precision", lambda _: "bfloat16")
    for precision in ("float32", "bfloat16"):
        brief = {"method.precision": precision, "method.examples": 256}
        assert (
            smoke("gaussian", "direct", brief, label=f"{precision}-row")["hardware"]["precision"]
            == precision
        )
        assert ("bfloat16" in cipbench.leaderboard()) == (precision == "bfloat16")
    assert smoke("gaussian", "gaussian")["hardware"]["precision"] is None
    assert "In bfloat16: bfloat16-row." in cipbench.leaderboard()


def test_autocast_reaches_neither_the_physics_nor_its_adjoint():
    x = torch.rand(2, 28, 28, requires_grad=True)
    expected = torch.autograd.grad(Heat().log_likelihood(x, torch.ones(28, 28)).sum(), x)[0]

    class Guided(Method):
        name = "guided"

        def sample(self, y, draws, rng):
            with torch.autocast("cpu"):
                fit = self.problem.log_likelihood(x, torch.ones(28, 28))
                return torch.autograd.grad(fit.sum(), x)[0]

    [drawn] = cipbench.sample("heat", Guided, np.zeros((28, 28)), 2, preset="smoke")
    assert np.array_equal(drawn, expected)


def test_dps_takes_its_gradient_outside_autocast(monkeypatch):
    seen = []

    def spied(*arguments, grad=torch.autograd.grad, **options):
        seen.append(torch.is_autocast_enabled("cpu"))
        return grad(*arguments, **options)

    monkeypatch.setattr(torch.autograd, "grad", spied)
    brief = {"method.precision": "bfloat16", "method.examples": 256, "problem.cases": 2}
    assert smoke("heat", "dps", brief)["status"] == "ok" and set(seen) == {False}


def test_printing_leaves_json_whole():
    Path("chatty.py").write_text(
        "import ctypes, os, cipbench, numpy as np\n"
        "print('loading')\n"
        "class Chatty(cipbench.Method):\n"
        "    name = 'chatty'\n"
        "    def fit(self, data, rng):\n"
        "        print('epoch 1'); os.system('echo child'); ctypes.CDLL(None).puts(b'from C')\n"
        "    def sample(self, y, draws, rng):\n"
        "        print('drawing')\n"
        "        return np.zeros((draws, 10))\n"
    )
    done = process(
        "run --plugin chatty.py --problem gaussian --method chatty --preset smoke --json"
    )
    assert json.loads(done.stdout)[0]["status"] == "ok"
    assert all(word in done.stderr for word in ("loading", "epoch 1", "child", "from C", "drawing"))


def test_notes_and_counts_may_be_numbers_of_any_library():
    def note(method):
        method.meter.counts["flops"] += np.prod([2, 3])
        method.meter.notes |= {
            "a": np.float32(0.5),
            "b": torch.ones(2),
            "c": np.nan,
            "d": Path("e"),
        }

    record = smoke("gaussian", doing(note))
    assert record["diagnostics"] == {"a": 0.5, "b": [1, 1], "c": None, "d": "e"}
    assert record["counts"]["train"]["flops"] == 6


def test_a_missing_file_fails_its_row_and_so_the_comparison():
    Path("weights.txt").write_text("1")
    cls = doing(lambda _: Path("weights.txt").read_text())
    Path("old.json").write_text(json.dumps(smoke("gaussian", cls)))
    Path("weights.txt").unlink()
    broken, sound = cipbench.run("gaussian", [cls, "gaussian"], preset="smoke", fresh=True)
    assert "weights.txt" in broken["error"] and sound["status"] == "ok"
    assert cipbench.compare("old.json", ".cipbench").verdict == "regression"


def test_a_method_that_cannot_be_made_gets_a_record():
    assert "ZeroDivision" in smoke("gaussian", doing(print, __init__=lambda *_: 1 / 0))["error"]


@pytest.mark.parametrize("command", ["fit --output m", "sample --measurements y.npy --output m"])
def test_sys_exit_in_a_plugin_is_a_failure(command, cli, own_registry):
    np.save("y.npy", np.zeros(10))
    cipbench.register(doing(lambda _: sys.exit(0)))
    code, _, err = cli(f"{command} --problem gaussian --method doer --preset smoke")
    assert code == 1 and "tried to end the program" in err and not Path("m").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda x: x + 1j, "complex"), (lambda x: np.ma.masked_less(x, 2), "masked")],
)
def test_draws_that_a_cast_would_change_fail_the_run(spoil, cause):
    cls = doing(print, sample=lambda self, y, draws, rng: spoil(np.ones((draws, 10))))
    assert cause in smoke("gaussian", cls)["error"]


@pytest.mark.parametrize("name", ["=2+2", "rank", "a\nb"])
def test_a_scores_name_stays_text_and_takes_no_other_column(name, own_registry):
    cipbench.register(type("Seven", (cipbench.Score,), {"name": name, "__call__": lambda *_: 7}))
    smoke("gaussian", "gaussian")
    first = next(csv.DictReader(io.StringIO(cipbench.leaderboard(format="csv"))))
    assert first["rank"] == "1" and not any(heading.startswith("=") for heading in first)
    assert list(first.values()).count("7.0") == 1
    lines = cipbench.leaderboard(format="markdown").splitlines()
    assert lines[4].startswith("| 1 ") and " 7.00 |" in lines[4]


def test_a_line_break_in_units_stays_inside_the_caption():
    x = np.random.default_rng(0).random((100, 2))
    np.savez("runs.npz", x=x, y=x)
    smoke("pairs", "prior", {"problem.path": "runs.npz", "problem.units": "m\n\n# s"})
    assert cipbench.leaderboard(format="markdown").splitlines()[0].endswith("s**")
