"""Two network evaluations, trained together to land where the teacher's solver does.

The first gives a rough draw. The second sees it under the same noise, scaled to `sigma_middle`.
"""

import operator
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from cipbench.learning.batches import Batches
from cipbench.learning.centred import Centre
from cipbench.learning.codes import Code
from cipbench.learning.method import LearnedMethod
from cipbench.learning.training import Objective, Recipe, train
from cipbench_csgm.tuned import ScoreModel

OWN = {
    "vector": {"examples": 400_000, "batch": 256, "learning_rate": 2e-3, "sigma_middle": 0.5},
    "subspace": {"examples": 800_000, "batch": 256, "learning_rate": 1e-3, "sigma_middle": 2.0},
    "grid": {"examples": 12_000, "batch": 16, "learning_rate": 1e-3, "sigma_middle": 1.5},
    "local": {"examples": 16_000, "batch": 16, "learning_rate": 1e-3, "sigma_middle": 1.5},
}


class DistilledModel(ScoreModel):
    defaults = {layout: values | OWN[layout] for layout, values in ScoreModel.defaults.items()}

    def __init__(self, method: LearnedMethod, x_code: Code, y_code: Code) -> None:
        super().__init__(method, x_code, y_code)
        self.finisher = deepcopy(self.denoiser)
        del self.finisher.network.embedding  # the two steps share what the first makes of y

    @classmethod
    def fit_codes(
        cls, method: LearnedMethod, x: Tensor, y: Tensor, clean: Tensor | None
    ) -> tuple[Code, Code]:
        assert isinstance(method.base, LearnedMethod)
        return deepcopy((method.base.model.x_code, method.base.model.y_code))

    def learn(self, batches: Batches, rng: np.random.Generator) -> None:
        assert isinstance(self.context.base, LearnedMethod)
        teacher: Any = self.context.base.model
        self.load_state_dict(teacher.state_dict(), strict=False)
        self.finisher.load_state_dict(teacher.denoiser.state_dict(), strict=False)
        self._teach = teacher.denoiser.forward, teacher.denoiser.network.embed
        super().learn(batches, rng)

    def learn_centre(self, centre: Centre, batches: Batches, rng: np.random.Generator) -> None:
        """It is the teacher's."""

    def learn_rest(self, batches: Batches, start: float, rng: np.random.Generator) -> None:
        denoise, embed = self._teach

        def loss(generator: Generator) -> Tensor:
            _, y = batches.draw(self.options.batch, generator)
            noise = self.sigma_max * self.noise_like_x(len(y), y, generator)
            with self.autocast():
                with torch.no_grad():
                    end = self.solved(partial(denoise, context=embed(y)), len(y), noise, True)
                drawn = self._two_steps(operator.call, noise, self.denoiser.network.embed(y))
            # Not squared, or where the solver's paths part the student would land between them.
            return ((drawn - end).square().flatten(1).mean(1) + 1e-8).sqrt().mean()

        train(self, [Objective(nn.ModuleList([self.denoiser, self.finisher]), loss)], Recipe(), rng)

    def draw_rest(self, y: Tensor, count: int, generator: Generator, fitting: bool) -> Tensor:
        context = self.counted(self.denoiser.network.embed, y, whole=False)
        noise = self.sigma_max * self.noise_like_x(count, y, generator)
        return self._two_steps(self.counted, noise, context)

    def _two_steps(self, call: Callable[..., Tensor], noise: Tensor, context: Tensor) -> Tensor:
        middle = torch.full_like(self.sigma_max[None], self.options.sigma_middle)
        rough = call(self.denoiser, noise, self.sigma_max[None], context)
        return call(self.finisher, rough + middle / self.sigma_max * noise, middle, context)
