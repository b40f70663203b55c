"""cipbench runs the same wherever it and its libraries are installed."""

import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
import yaml

from cipbench import InputError
from cipbench.runs.machine import Machine
from cipbench.support.kernels import kernel
from environments import link, new_environment, output, unpack_cipbench
from helpers import ROOT, process

PLUGIN = """
import cipbench, numpy, scipy.linalg, yaml
from scipy.special import expit

class Mine(cipbench.Method):
    name = "mine"
    def sample(self, y, draws, rng):
        return expit(numpy.zeros((draws, 28, 28)))
"""
# The number of files parsed stands for the time that planning takes.
PLAN = """
import cipbench
from cipbench.runs.fits import _portable_key
from cipbench.runs.plan import plan_cells, plan_task
from cipbench.store.parts import imports_of
cipbench.register("mine.py")
for problem in ("heat", "helmholtz", "ct"):
    task = plan_task(problem, "smoke", {})
    print(task.key, *map(_portable_key, plan_cells(task, ["csgm", "mine"], 0, {})))
print(imports_of.cache_info().currsize)
"""


def test_a_wheel_runs_the_smoke_preset_from_another_folder():
    unpack_cipbench(site := Path("site").absolute())
    packages = {
        path.name for part in ("problems", "plugins") for path in (ROOT / part).glob("cip*")
    }
    assert {path.name for path in site.iterdir() if not path.suffix} == {"cipbench", *packages}
    result = process("run --problem heat --method csgm --preset smoke", site, check=True)
    assert "csgm" in result.stdout


def test_every_layout_plans_the_same_keys_with_the_same_work():
    Path("mine.py").write_text(PLUGIN)
    link(libraries := Path("modules/libraries").absolute())
    unpack_cipbench(libraries)
    python, site = new_environment("bare")
    found = {"editable": output(sys.executable, "-c", PLAN)}
    found["--target"] = output(python, "-c", PLAN, PYTHONPATH=str(libraries))
    user = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": Path("user").absolute()}))
    user.parent.mkdir(parents=True)
    user.symlink_to(libraries)
    found["--user"] = output(sys._base_executable, "-c", PLAN, PYTHONUSERBASE=str(user.parents[2]))
    (site / "below.pth").write_text(str(libraries))
    found["layered"] = output(python, "-c", PLAN)
    assert found == dict.fromkeys(found, found["editable"])


def test_a_kernel_compiles_where_nothing_can_be_written(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "makedirs", refuse)
    assert kernel()(lambda value: 2 * value)(3) == 6


@pytest.mark.parametrize(
    ("capability", "device"),
    [((7, 0), "cpu"), ((8, 6), "cuda"), ((13, 0), "cuda"), ((11, 0), "cpu")],
)
def test_auto_takes_only_a_gpu_that_torch_has_kernels_for(capability, device, monkeypatch):
    pretended = {
        "is_available": True,
        "get_arch_list": ["sm_75", "sm_80", "sm_90a", "sm_100", "sm_120", "compute_120"],
        "get_device_capability": capability,
        "get_device_name": "Card",
        "is_bf16_supported": True,
    }
    for name, value in pretended.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value, **_: value)
    assert Machine.detect("auto").device == device
    if device == "cpu":
        with pytest.raises(InputError, match="no kernels for the Card"):
            Machine.detect("cuda")


@pytest.mark.parametrize(("name", "told_apart"), [("AMD EPYC", True), ("AMD EPYC 7B13", False)])
def test_processors_with_no_model_number_differ_by_their_instructions(
    name, told_apart, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name})
    names = set()
    for instructions in ("AVX2", "AVX512"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", instructions.__str__)
        names.add(Machine.detect("cpu").cpu)
    assert names == ({f"{name} (AVX2)", f"{name} (AVX512)"} if told_apart else {name})


def test_the_workflow_needs_nothing_that_a_forks_pull_request_lacks():
    text = (ROOT / "docs/guides/regression.yml").read_text()
    assert not re.search(r"\b(vars|secrets)\.", text)
    [install] = (
        s for s in yaml.safe_load(text)["jobs"]["compare"]["steps"] if s.get("name") == "Install"
    )
    assert "head/requirements.txt" in install["run"]
