"""What every learned method does around its network: encode, count, sample in chunks, store."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from cipbench.interfaces.noise import GaussianNoise
from cipbench.learning.batches import Batches, Crops, normal
from cipbench.learning.codes import Code, fit_local_codes, fit_x_code, fit_y_code
from cipbench.learning.flops import count_flops
from cipbench.machine import fastest_precision
from cipbench.seeds import global_seed
from cipbench.store.files import read_weights, write_weights

if TYPE_CHECKING:
    from pathlib import Path

    from cipbench.interfaces.view import TrainingData
    from cipbench.learning.method import LearnedMethod

CHUNK_VALUES = 2**18  # of x, that pass through a network at once on a CPU
GPU_BYTES_A_VALUE = 2**13  # room for the widest network, the paper's, in float32


class Resolved:
    """A method's options as attributes, with values in place of the nulls."""

    __slots__ = ("__dict__", "_method")

    def __init__(self, method: LearnedMethod, values: Mapping[str, Any]) -> None:
        self._method = method
        vars(self).update(values)

    def __getattribute__(self, name: str) -> Any:
        if name[0] != "_" and name in self._method.SampleOptions.model_fields:
            self._method.sample_options  # noqa: B018 (the runner notes if `fit` comes here)
        return object.__getattribute__(self, name)


class Model(nn.Module, ABC):
    """Subclasses build their networks in `__init__`, and work on codes alone."""

    defaults: ClassVar[Mapping[str, Mapping[str, Any]]]
    """By the layout of x: values for the options that were left null. Only a model that lists
    `local` is given that layout."""
    clips: ClassVar[bool] = True
    """Whether draws are clipped to the problem's bounds."""
    conditional: ClassVar[bool] = True
    """If not, batches hold a zero in place of y, and `draw` gets y in physical units."""

    def __init__(self, method: LearnedMethod, x_code: Code, y_code: Code) -> None:
        super().__init__()
        self.context, self.problem, self.meter = method.context, method.problem, method.meter
        self.device = method.device
        self.x_code, self.y_code = x_code, y_code
        given = method.model_options()
        unset = {k: v for k, v in self.defaults[x_code.layout].items() if given.get(k) is None}
        values = given | unset
        if values["precision"] == "auto":
            values["precision"] = fastest_precision(self.device)
        self.options = Resolved(method, values)
        self._chosen = {"layout": x_code.layout, "precision": self.options.precision} | {
            key: value
            for key, value in unset.items()
            if key in type(method.fit_options).model_fields
        }
        self._flops: dict[Any, int] = {}

    @abstractmethod
    def learn(self, batches: Batches, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        """Codes (count, *x code) for one measurement's code (1, *y code)."""

    @classmethod
    def fit_x_code(cls, method: LearnedMethod, x: Tensor) -> Code:
        return fit_x_code(x, method.fit_options.network, method.problem.private)

    @classmethod
    def fit_codes(
        cls, method: LearnedMethod, x: Tensor, y: Tensor, clean: Tensor | None
    ) -> tuple[Code, Code]:
        """`y` is as the network will see it, and `clean` is the same without noise."""
        x_code = cls.fit_x_code(method, x)
        automatic = "local" in cls.defaults and method.fit_options.network == "auto"
        local = automatic and x_code.layout == "grid" and fit_local_codes(x, y)
        return local or (x_code, fit_y_code(method.problem, y, clean, x_code))

    @classmethod
    def fitted(cls, method: LearnedMethod, data: TrainingData, rng: np.random.Generator) -> Self:
        problem, x = method.problem, torch.as_tensor(data.x)
        y = torch.as_tensor(data.y) if cls.conditional else x.new_zeros(len(x), 1)
        fresh = cls.conditional and method.fit_options.fresh_noise and problem.noise
        known = data.y_clean if fresh else None
        clean = None if known is None else torch.as_tensor(known)
        if featured := cls.conditional and "features" in problem.offers:
            y = problem.features(y)
        with global_seed(rng):
            model = cls(method, *cls.fit_codes(method, x, y, None if featured else clean))._placed()
        batches = model._batches(x, y, clean)
        if model.x_code.layout == "local":
            batches = Crops(
                batches.x, batches.y, batches.finish, model.x_code.guided, model.window[1:]
            )
        model.learn(batches, rng)
        model.meter.notes |= model._chosen
        return model

    @classmethod
    def loaded(cls, method: LearnedMethod, folder: Path) -> Self:
        state = {name: torch.from_numpy(array) for name, array in read_weights(folder).items()}
        x_code, y_code = (
            Code(**{k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)})
            for prefix in ("x_code.", "y_code.")
        )
        with torch.random.fork_rng(devices=[]):
            model = cls(method, x_code, y_code)
        model.load_state_dict(state)
        return model._placed()

    def save(self, folder: Path) -> None:
        write_weights(folder, {k: v.cpu().numpy() for k, v in self.state_dict().items()})

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        generator = self.seeded(rng)
        chunk = max(_chunk_values(self.device) // max(math.prod(self.x_code.shape), 128), 1)
        x = np.empty((draws, *self.problem.x.shape), np.float32)
        with torch.no_grad():
            code = self.encode_y(torch.as_tensor(y[None], dtype=torch.float32, device=self.device))
            for start in range(0, draws, chunk):
                with self.autocast():
                    drawn = self.draw(code, min(chunk, draws - start), generator)
                if self.x_code.guide is not None:
                    drawn = drawn + self.x_code.guided(code)
                # Clipping would turn an infinity into a bound, and hide that the sampler blew up.
                fields = self.decode(drawn).nan_to_num(*[math.nan] * 3)
                x[start : start + chunk] = fields.view(-1, *x.shape[1:]).cpu().numpy()
        return self.problem.x.clipped(x) if self.clips else x

    @property
    def window(self) -> tuple[int, ...]:
        """The shape of a training example's x."""
        channels, *grid = shape = self.x_code.shape
        local = self.x_code.layout == "local"
        return (channels, *(min(side, self.options.crop) for side in grid)) if local else shape

    def noise_like_x(self, count: int, y: Tensor, generator: Generator) -> Tensor:
        """White noise for whole fields or for crops, as `y` is one or the other."""
        shape = (self.x_code.shape[0], *y.shape[2:]) if y.ndim == 4 else self.x_code.shape
        return normal((count, *shape), generator)

    def decode(self, drawn: Tensor) -> Tensor:
        return self.x_code.unscale(self.x_code.unproject(drawn))

    def encode_y(self, y: Tensor) -> Tensor:
        if not self.conditional:
            return y
        offered = "features" in self.problem.offers
        return self.y_code.forward(self.problem.features(y) if offered else y)

    def seeded(self, rng: np.random.Generator) -> Generator:
        return Generator(self.device).manual_seed(int(rng.integers(2**63)))

    def autocast(self) -> torch.autocast:
        enabled = self.options.precision == "bfloat16"
        return torch.autocast(self.device, torch.bfloat16, enabled=enabled)

    def counted(self, network: Callable[..., Tensor], *inputs: Any, whole: bool = True) -> Tensor:
        """Call a network while sampling, and book its FLOPs. `whole` also books evaluations."""
        key = (network, *(tuple(value.shape) for value in inputs if isinstance(value, Tensor)))
        if key not in self._flops:
            with self.meter.warming_up():
                self._flops[key] = count_flops(lambda: network(*inputs))
        result = network(*inputs)
        self.meter.counts.update(flops=self._flops[key], network_evaluations=whole * len(result))
        return result

    def _placed(self) -> Self:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self.to(self.device)

    def _batches(self, x: Tensor, y: Tensor, clean: Tensor | None) -> Batches:
        """`y` is as `fit_y_code` saw it; `clean` is in physical units."""
        noise, code, x = self.problem.noise, self.y_code, self.x_code(x.to(self.device))
        if clean is None or noise is None:
            return Batches(x, code(y.to(self.device)), lambda rows, _: rows)
        clean = clean.to(self.device)
        if (
            isinstance(noise, GaussianNoise)
            and "features" not in self.problem.offers
            and code.basis is not None
        ):
            # The axes are orthonormal in units of the noise, so it can be drawn in the few of them.
            gain = code.gain
            return Batches(
                x, code(clean), lambda rows, g: rows.addcmul_(gain, normal(rows.shape, g))
            )
        return Batches(x, clean, lambda rows, g: self.encode_y(noise.resample(rows, g)))


def _chunk_values(device: str) -> int:
    if device == "cpu":
        return CHUNK_VALUES
    return int(torch.cuda.get_device_properties(device).total_memory) // GPU_BYTES_A_VALUE
