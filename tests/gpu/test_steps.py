"""What a training step asks of a GPU, counted on the pretend one."""

import pytest
import torch

import cipbench
from cipbench import Pairs
from cipbench.learning.training import muon
from cipbench.learning.training.state import TrainingState
from cipbench.runs.data import simulate_arrays
from cipbench_heat import Heat
from helpers import brief, fit_in_memory, plan, smoke
from pretend_gpu import PretendGpu

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
# In a step of each stage, in bfloat16. A fit that another builds on comes first.
MOST_OPERATIONS = {
    ("heat", "csgm-fast"): [215, 370],
    ("heat", "cwgan"): [505],
    ("heat", "cgan"): [445],
    ("heat", "direct"): [90, 135],
    ("heat", "diffusion-prior"): [210],  # with the weights of `balance`
    ("helmholtz", "csgm-fast"): [440, 480, 690],
    ("helmholtz", "cwgan"): [440, 1100],
    ("ct", "csgm"): [320, 375, 72],
    ("ct", "cgan"): [320, 1165, 72],
    ("ct", "csgm-ncsn"): [1690],
}


def small_fit(problem, method, steps, **options):
    """The cell and its pairs, for so many steps in each stage."""
    settings = {"problem.pairs": 600 if problem == "heat" else 8}
    for name in filter(None, (method, plan(problem, method).method.builds_on)):
        halves = name == "direct" or (problem != "heat" and name in ("csgm", "cwgan", "cgan"))
        own = {"batch": 2, "examples": 2 * steps * (1 + halves), **options}
        own |= {"mean_network": 0.5} if halves and name != "direct" else {}
        own |= {"critic_steps": 1} if "gan" in name else {}
        own |= {"examples": 10 * steps, "mean_network": 0.8} if "gan" in name and halves else {}
        if problem == "ct" and halves:
            own |= {"regions": 0.5, "examples": 2 * own["examples"]}
        settings |= {f"{name}.{key}": value for key, value in own.items()}
    cell = plan(problem, method, settings=settings)
    return cell, Pairs(**simulate_arrays(cell.task.problem, "train"))


@pytest.mark.parametrize(("problem", "method"), MOST_OPERATIONS)
def test_a_step_has_few_operations_and_waits_for_nothing(problem, method, monkeypatch):
    advance, counts = TrainingState.advance, []

    def count_each_stages_third_step(state):
        advance(state)
        if state.step == 3:
            assert not gpu.waits
            counts.append(gpu.operations.total())
        gpu.operations.clear()

    monkeypatch.setattr(TrainingState, "advance", count_each_stages_third_step)
    # The same operations on a corner, since a CPU may take seconds over these in bfloat16.
    whole = muon.orthogonalise
    monkeypatch.setattr(muon, "orthogonalise", lambda stack: (whole(stack[:, :2, :2]), stack)[1])
    cell, pairs = small_fit(problem, method, 3, precision="bfloat16")
    with PretendGpu() as gpu:
        fit_in_memory(cell, pairs, "cuda")
    for count, most in zip(counts, MOST_OPERATIONS[problem, method], strict=True):
        assert most / 2 < count <= most, counts


@pytest.mark.parametrize(("problem", "method"), [("heat", "cwgan"), ("ct", "csgm")])
def test_a_captured_step_trains_as_a_plain_one(problem, method):
    weights = []
    for captured in (False, True):
        cell, pairs = small_fit(problem, method, 8, cuda_graphs=captured)
        with PretendGpu() as gpu:
            weights.append(fit_in_memory(cell, pairs, "cuda").pipeline.state_dict())
        assert (gpu.operations["graph"] >= 4) == captured
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_the_pretend_gpu_sees_waits_and_a_graph_keeps_what_python_decided():
    with PretendGpu() as gpu:
        total, step = torch.zeros(2, device="cuda"), 1
        float(total.new_tensor([1.0, 2.0]).sum())
        assert gpu.waits == {"to device": 1, "_local_scalar_dense": 1}
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            total += torch.ones_like(total) * step
        step = 5
        graph.replay(), graph.replay()
        assert total.tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(graph):
            float(total[0])


class HostMatrix(Heat):
    def forward(self, x):
        return torch.eye(28, dtype=x.dtype) @ x


class ThroughNumpy(Heat):
    def forward(self, x):
        return x + torch.as_tensor(x.detach().numpy())


class HostGradient(Heat):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda _, x: 2 * x)
        backward = staticmethod(lambda _, weights: weights * torch.full((28,), 2.0))

    def forward(self, x):
        return self.Double.apply(x)


class HostGenerator(Heat):
    def forward(self, x):
        return x + 0 * torch.randn(28, device=x.device, generator=torch.Generator())


@pytest.mark.parametrize(
    ("planted", "message"),
    [
        (HostMatrix, "same device"),
        (ThroughNumpy, "to numpy"),
        (HostGradient, "same device"),
        (HostGenerator, "expected a generator"),
    ],
)
def test_a_mix_up_that_the_cpu_lets_pass_fails(planted, message):
    settings = brief("dps") | {"problem.pairs": 16, "dps.steps": 2, "dps.network": "dense"}
    assert smoke(planted, "dps", settings, device="cpu")["status"] == "ok"
    with PretendGpu():
        assert message in smoke(planted, "dps", settings, device="cuda")["error"]


def test_many_cases_are_sampled_in_the_operations_of_a_few():
    cell, pairs = small_fit("heat", "csgm", 2)
    counts = []
    with PretendGpu() as gpu:
        method = fit_in_memory(cell, pairs, "cuda")
        for cases in (2, 2, 2, 32):
            y, rngs = (
                torch.tensor(pairs.y[:cases], device="cuda"),
                cipbench.Cases("", range(cases)).rngs,
            )
            gpu.operations.clear()
            assert method.sample_batch(y, 4, rngs).is_cuda
            counts.append(gpu.operations.total())
    assert counts[-1] < 2.5 * counts[-2]  # a new shape's FLOPs are counted once, by a further call
