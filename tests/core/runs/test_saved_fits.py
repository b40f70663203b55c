"""What `fit` leaves on a method is what `sample` finds, or the run fails."""

from enum import Enum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch import nn

import cipbench
from cipbench import InputError, Method, Options
from helpers import made, process, rows_of, smoke

PLAIN_TORCH = """
import torch
from torch import nn
import cipbench

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(10, 32), nn.BatchNorm1d(32), nn.Linear(32, 10))
    def forward(self, y):
        return self.layers(y)

class Plain(BASES):
    name = "plain"
    def __init__(self, *arguments):
        super().__init__(*arguments)
        IN_INIT
    def fit(self, data, rng):
        IN_FIT
        x, y = torch.from_numpy(data.x), torch.from_numpy(data.y)
        self.optimizer, self.losses = torch.optim.Adam(self.net.parameters(), 0.02), []
        for _ in range(150):
            rows = torch.randint(len(x), (256,))
            loss = (self.net(y[rows]) - x[rows]).square().mean()
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.losses.append(loss.item())
        self.net.eval()
        self.sd = loss.detach().sqrt()
    @torch.no_grad()
    def sample(self, y, draws, rng):
        return (self.net(torch.from_numpy(y[None])) + self.sd * torch.randn(draws, 10)).numpy()
"""
SD = 0.05**0.5


def plain(bases="cipbench.Method", early=True):
    places = ("self.net = Net()", "pass")[:: 1 if early else -1]
    text = PLAIN_TORCH.replace("BASES", bases).replace("IN_INIT", places[0])
    Path("plain.py").write_text(text.replace("IN_FIT", places[1]))
    cipbench.register("plain.py")


@pytest.mark.parametrize("early", [True, False], ids=["in __init__", "in fit"])
@pytest.mark.parametrize(
    "bases", ["cipbench.Method", "cipbench.Method, nn.Module", "nn.Module, cipbench.Method"]
)
def test_a_plain_torch_module_needs_no_save_or_load(bases, early, own_registry):
    plain(bases, early)
    record = smoke("gaussian", "plain")
    assert record["metrics"]["mean_error"] < 0.3, record["error"]  # untrained, over 1
    assert smoke("gaussian", "plain", store="other")["per_case"] == record["per_case"]
    assert smoke("gaussian", "plain", seed=1)["per_case"] != record["per_case"]
    assert (report := cipbench.check(method="plain", problem="gaussian")).passed, str(report)


def test_a_module_that_fit_built_loads_in_another_process(own_registry):
    plain(early=False)
    cipbench.fit("gaussian", "plain", "model", preset="smoke")
    np.save("y.npy", np.full(10, 0.4))
    process(
        "sample --plugin plain.py --model model --measurements y.npy --output x.npy", check=True
    )
    here = cipbench.sample("gaussian", "plain", "y.npy", preset="smoke")
    assert np.load("x.npy") == pytest.approx(here, abs=1e-5)
    assert here.mean() == pytest.approx(0.2, abs=0.03)


class Scaler:
    def __init__(self, values):
        self.mean, self.names = values.mean(0), ("a", "b")


class Colour(Enum):
    RED = 1


def tied():
    network = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    network[1].weight = network[0].weight
    return network


ONES = torch.ones(2, 1, 3)
VALUES = {
    "plain": (lambda: [1, 2.5, None, "a", {3: (True, float("inf"))}, {4}], repr),
    "numpy": (lambda: [np.float32(2), np.array([1j]), np.array(["a"]), np.array(3)], repr),
    "torch": (lambda: [ONES.bfloat16(), ONES.shape, ONES.dtype, ONES.device, ONES > 0], repr),
    "objects": (
        lambda: SimpleNamespace(a=Scaler(np.eye(2)), b=Path("c")),
        lambda v: repr([vars(v.a), v.b]),
    ),
    "generator": (lambda: np.random.default_rng(5), lambda v: v.bit_generator.state),
    "enum": (lambda: Colour.RED, lambda v: v is Colour.RED),
    "compiled": (lambda: torch.compile(tied(), backend="eager"), lambda v: v(ONES).tolist()),
    "tied": (tied, lambda v: (v[0].weight is v[1].weight, v(ONES).tolist())),
    "lstm": (lambda: nn.LSTM(3, 2), lambda v: v(ONES)[0].tolist()),
    "attention": (lambda: nn.TransformerEncoderLayer(3, 1, 4).eval(), lambda v: v(ONES).tolist()),
    "buffers": (lambda: nn.BatchNorm1d(1), lambda v: repr(v.state_dict())),
}


@pytest.mark.parametrize("kind", VALUES)
def test_the_default_save_brings_back(kind):
    make, describe = VALUES[kind]

    class Holder(Method):
        name = "holder"

        def fit(self, data, rng):
            self.value = make()
            self.expected = repr(describe(self.value))

        def sample(self, y, draws, rng):
            assert repr(describe(self.value)) == self.expected
            return np.zeros((draws, 10))

    assert cipbench.sample("gaussian", Holder, np.zeros(10), 2, preset="smoke").shape == (1, 2, 10)


class Nearest(Method):
    name = "nearest"

    class SampleOptions(Options):
        neighbours: int = 30

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.k = self.sample_options.neighbours

    def fit(self, data, rng):
        self.x, self.y = data.x, data.y

    def sample(self, y, draws, rng):
        return self.x[rng.choice(np.linalg.norm(self.y - y, axis=1).argsort()[: self.k], draws)]


class Cut(Nearest):
    def fit(self, data, rng):
        self.x, self.y = data.x[: self.k], data.y[: self.k]


class Peeks(Nearest):
    def fit(self, data, rng):
        self.x, self.y = (values[: self.sample_options.neighbours] for values in (data.x, data.y))


@pytest.mark.parametrize("cls", [Nearest, Cut, Peeks])
def test_a_sweep_of_a_sampling_option_gives_each_its_own_result(cls):
    settings = [{"method.neighbours": k} for k in (2, 30, 900)]
    swept = [smoke("gaussian", cls, one) for one in settings]
    for number, (record, one) in enumerate(zip(swept, settings, strict=True)):
        assert record["metrics"] == smoke("gaussian", cls, one, store=f"{number}")["metrics"]
        assert ("train" in made(record)) == (number == 0 or cls is not Nearest)
        assert not made(smoke("gaussian", cls, one))
    assert len({row["metrics"]["nrmse"] for row in rows_of("nearest")}) == 3


def test_a_model_folder_takes_a_sampling_option_only_if_the_fit_did_not(own_registry):
    arguments = {"model": "m", "measurements": np.zeros(10), "settings": {"method.neighbours": 2}}
    cipbench.register(Nearest)
    cipbench.fit("gaussian", Nearest, "m", preset="smoke")
    assert len(np.unique(cipbench.sample(**arguments)[0], axis=0)) == 2
    cipbench.fit("gaussian", Cut, "m", preset="smoke")
    with pytest.raises(InputError, match="'neighbours' affects the fit"):
        cipbench.sample(**arguments)


class Linear(Method):
    name = "linear"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.net, self.gain = nn.Linear(10, 10), 0.0

    def fit(self, data, rng):
        self.net.load_state_dict({"weight": torch.eye(10), "bias": torch.zeros(10)})
        self.gain = 0.5

    def sample(self, y, draws, rng):
        mean = self.gain * self.net(torch.from_numpy(y)).detach().numpy()
        return rng.normal(mean, SD, (draws, 10))


class ForgetsTheGain(Linear):
    def save(self, folder):
        np.savez(folder / "net.npz", **self.net.state_dict())

    def load(self, folder):
        self.net.load_state_dict(
            {k: torch.tensor(v) for k, v in np.load(folder / "net.npz").items()}
        )


class ForgetsTheBias(ForgetsTheGain):
    def load(self, folder):
        self.gain, self.net.weight.data = 0.5, torch.tensor(np.load(folder / "net.npz")["weight"])


class HoldsATree(Linear):
    tree = None

    def fit(self, data, rng):
        self.tree = KDTree(data.y)

    def sample(self, y, draws, rng):
        return np.full((draws, 10), getattr(self, "tree", None) is None)


class HidesItsNetwork(Linear):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        network = nn.Linear(10, 10)
        self.net = lambda y: network(y)
        self.optimizer = torch.optim.SGD(network.parameters(), 0.1)

    def fit(self, data, rng):
        self.net(torch.ones(10)).sum().backward()
        self.optimizer.step()


GAINS = {"y": 0.0}


class UsesAGlobal(Linear):
    def fit(self, data, rng):
        GAINS["y"] = rng.random()

    def sample(self, y, draws, rng):
        return rng.normal(GAINS["y"] * y, SD, (draws, 10))


@pytest.mark.parametrize(
    ("cls", "cause"),
    [
        (ForgetsTheGain, "uses self.gain"),
        (ForgetsTheBias, "uses self.net"),
        (HoldsATree, "uses self.tree"),
        (HidesItsNetwork, "uses self.net"),
        (UsesAGlobal, "its fit in GAINS"),
    ],
)
def test_state_that_loading_would_lose_fails_the_run_and_the_check(cls, cause):
    record = smoke("gaussian", cls)
    assert record["status"] == "failed" and cause in record["error"]
    with pytest.raises(RuntimeError, match=cause):
        cipbench.fit("gaussian", cls, "model", preset="smoke")
    assert not Path("model").exists()


@pytest.mark.parametrize("cls", [ForgetsTheGain, ForgetsTheBias, HidesItsNetwork, UsesAGlobal])
def test_check_names_the_state_that_is_lost(cls):
    report = str(cipbench.check(method=cls, problem="gaussian"))
    assert "uses self." in report or "GAINS" in report


def test_a_log_and_a_cache_are_no_part_of_a_fit():
    log, cache = [], {}

    class Tidy(Linear):
        def fit(self, data, rng):
            log.append(float(cache.setdefault("half", np.array(0.5))))
            super().fit(data, rng)

        def sample(self, y, draws, rng):
            log.append(1.5)
            return rng.normal(cache.setdefault("half", np.array(0.5)) * y, SD, (draws, 10))

    assert [smoke("gaussian", Tidy, seed=seed)["error"] for seed in (0, 1)] == [None, None]
    assert log == [0.5, *[1.5] * (16 + 2)] * 2 and not made(smoke("gaussian", Tidy))


def test_a_network_on_the_class_is_refused():
    class Shared(Linear):
        network = nn.Linear(10, 10)

        def fit(self, data, rng):
            self.network.bias.data += 1
            self.net = self.network

    assert "Shared.network, which all of its objects share" in smoke("gaussian", Shared)["error"]


def test_a_random_start_that_fit_read_is_kept():
    class Features(Method):
        name = "features"

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.mixing = np.random.default_rng().normal(size=(10, 10))

        def fit(self, data, rng):
            self.gain = np.linalg.lstsq(data.y @ self.mixing, data.x)[0]

        def sample(self, y, draws, rng):
            return rng.normal(y @ self.mixing @ self.gain, SD, (draws, 10))

    assert smoke("gaussian", Features)["metrics"]["mean_error"] < 0.25


def test_each_seed_starts_from_the_objects_own_network():
    class Steps(Method):
        name = "steps"

        def __init__(self):
            self.level = nn.Parameter(torch.zeros(1))

        def fit(self, data, rng):
            self.level.data += 1

        def sample(self, y, draws, rng):
            return np.full((draws, 10), self.level.item())

    method = Steps()
    for seed in (0, 1):
        assert (
            cipbench.sample("gaussian", method, np.zeros(10), preset="smoke", seed=seed) == 1
        ).all()
    assert method.level.item() == 0


def test_work_in_any_part_of_a_method_is_counted_and_shown(clock):
    class Slow(Linear):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            clock.now += 1

        def save(self, folder):
            clock.now += 20
            super().save(folder)

        def load(self, folder):
            clock.now += 3
            with self.meter.warming_up():
                clock.now += 7
            super().load(folder)

    seconds = smoke("gaussian", Slow)["seconds"]
    assert (seconds["train"], seconds["sample"], seconds["compile"]) == (21, 4, 7)
    assert "21.0 4.0 7.0" in " ".join(cipbench.leaderboard().split())
