import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import cipbench
from helpers import install, process

RUN = "run --problem gaussian --method gaussian --preset smoke"
SAMPLE = "sample --problem gaussian --method gaussian --measurements y.npy --draws 2000 --output"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --problem haet --method csgm", "Did you mean 'heat'?"),
        ("run --problem heat --method CSMG", "Did you mean 'csgm'?"),
        ("run --problem heat --method csgm --preset smok", "Did you mean 'smoke'?"),
        ("run --problem heat --method csgm --split valid", "Did you mean 'validation'?"),
        ("run --problem heat --method csgm --device cdua", "Did you mean 'cuda'?"),
        ("run --problem heat --method csgm --sed 1", "--seed"),
        ("run --problem heat --method csgm --set method.stepz=3", "Did you mean 'steps'?"),
        ("run --problem heat --method csgm --set method.network=unt", "Did you mean 'unet'?"),
        ("run --problem heat --method csgm --set problem.case=3", "Did you mean 'cases'?"),
        ("run --problem heat --method csgm --set csmg.steps=3", "Did you mean 'csgm'?"),
        ("run --problem heat --method csgm --set method.draws=3", "problem.draws"),
        ("run --problem heat --method csgm --set steps=3", "method.steps"),
        ("run --problem heat --method csgm --set method.steps", "KEY=VALUE"),
        ("run --problem heat --method csgm --set method.steps=1.5", "valid integer"),
        ("run --problem heat --method csgm --set method.learning_rate=nan", "finite"),
        ("run --problem heat --method csgm --set problem.draws=1", "greater than or equal to 2"),
        ("run --problem heat --method csgm --method prior --set method.steps=3", "csgm.KEY"),
        ("run --problem heat --method csgm --method prior --label a", "one method"),
        ("run --problem heat --method csgm --preset paper", "cgan, csgm-ncsn"),
        ("run --problem slcp --method prior --preset paper", "No paper"),
        ("run --problem slcp --method csgm-ncsn", "needs a field"),
        ("export --problem heat --output .", "is a folder"),
        ("leaderboard", "holds no records"),
        ("leaderboard --format markdwn", "Did you mean 'markdown'?"),
        (f"{SAMPLE} x.npy", "Cannot read y.npy"),
    ],
)
def test_bad_input_exits_2_with_its_cause_before_any_work(cli, line, message):
    code, out, err = cli(line)
    assert (code, out) == (2, "")
    assert message in err
    assert not list(Path().iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu(cli):
    code, _, err = cli(f"{RUN} --device cuda")
    assert (code, "No CUDA GPU" in err) == (2, True)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((10, 3)), "the shape is (10, 3); expected (10,) or (cases, 10)"),
        (np.zeros((0, 10)), "the shape is (0, 10)"),
        (np.where(np.arange(20).reshape(2, 10) == 13, np.nan, 0), "case 1 has NaN at index (3,)"),
        (np.full(10, 1e300), "not a finite float32"),
        (np.zeros(10, complex), "each complex value counts as two"),
        (np.array([{}] * 10), "Python objects"),
    ],
)
def test_a_bad_measurement_leaves_the_output_alone(cli, array, message):
    np.save("y.npy", array)
    Path("x.npy").write_text("precious")
    code, _, err = cli(f"{SAMPLE} x.npy")
    assert (code, message in err, Path("x.npy").read_text()) == (2, True, "precious")


def test_sample_writes_the_posterior_however_the_measurements_were_saved(cli):
    y = np.arange(20).reshape(2, 10) % 3 - 1
    np.save("y.npy", y.astype(float))
    assert cli(f"{SAMPLE} y.npy")[0] == 2
    assert cli(f"{SAMPLE} new/x")[0] == 0
    draws = np.load("new/x")
    assert draws.mean(1) == pytest.approx(y / 2, abs=0.04)
    assert draws.std(1) == pytest.approx(0.05**0.5, rel=0.08)
    for variant in (y, y.astype(">f4"), np.asfortranarray(y), y[0]):
        np.save("y.npy", variant)
        cli(f"{SAMPLE} x.npy")
        assert np.array_equal(np.load("x.npy"), draws[: variant.size // 10])
    assert np.array_equal(cipbench.sample("gaussian", "gaussian", y, 2000), draws)


def test_export_gives_the_cases_that_a_run_scores(cli):
    cli("export --problem gaussian --preset smoke --output pairs.npz")
    pairs, [record] = np.load("pairs.npz"), json.loads(cli(f"{RUN} --json")[1])
    splits = [f"{part}_{split}" for part in "xy" for split in ("train", "validation", "test")]
    assert set(pairs) == {*splits, "y_test_clean", "fingerprint"}
    assert str(pairs["fingerprint"]) == record["fingerprint"]
    assert np.array_equal(pairs["y_test_clean"], pairs["x_test"])
    every_x = np.concatenate([pairs[name] for name in splits[:3]])
    assert len(np.unique(every_x, axis=0)) == 1000 + 16 + 16


@pytest.mark.figures
def test_run_prints_the_anchors_and_saves_a_figure(cli):
    code, out, _ = cli(f"{RUN} --problem heat")
    assert (code, out.count("reference*"), out.count(" prior ")) == (0, 2, 2)
    assert [f.read_bytes()[1:4] for f in Path(".cipbench/figures").iterdir()] == [b"PNG"] * 2


def test_a_loss_that_turns_nan_fails_the_run(cli):
    line = "run --problem gaussian --method csgm --preset smoke --set method.learning_rate=1e30"
    code, out, _ = cli(f"{line} --json")
    [record] = json.loads(out)
    assert (code, record["status"]) == (1, "failed")
    assert "loss became NaN" in record["error"]


def test_a_full_disk_is_named(cli, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = cli(RUN)[1]
    monkeypatch.setattr(os, "fsync", full)
    code, _, err = cli(f"{RUN} --fresh")
    assert (code, "The disk is full" in err, cli("leaderboard")[1]) == (1, True, before)


def test_a_damaged_record_is_named_and_a_rerun_mends_it(cli):
    before = cli(RUN)[1]
    [path] = Path(".cipbench/records").glob("gaussian-gaussian-*")
    path.write_text(path.read_text()[:100])
    code, out, err = cli("leaderboard")
    assert (code, "prior" in out, f"{path} is damaged" in err) == (0, True, True)
    assert cli(RUN)[1] == before


def test_listing_imports_nothing_heavy():
    code = "import sys, cipbench.cli; cipbench.list_plugins(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "cipbench_csgm" in loaded
    assert not {"torch", "devito", "numba", "scipy", "matplotlib"} & set(loaded)


def test_broken_plugins_are_reported_and_the_others_work(tmp_path):
    hook = (
        "import cipbench, cipbench_csgm\n@cipbench.hookimpl\ndef cipbench_methods():\n    return "
    )
    install(tmp_path, "absent", "import no_such_module")
    install(tmp_path, "exits", "raise SystemExit('no licence')")
    install(tmp_path, "raises", hook + "1 / 0")
    install(tmp_path, "clashes", hook + "[cipbench_csgm.Csgm]")
    listed = json.loads(process("list --json", tmp_path, check=True).stdout)
    assert set(listed["broken"]) == {"absent", "exits", "raises", "clashes"}
    assert listed["methods"]["csgm"]["options"]["steps"]["affects"] == "sample"
    assert "no_such_module" in process("run --problem heat --method absent", tmp_path).stderr
