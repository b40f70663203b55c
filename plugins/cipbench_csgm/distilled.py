"""Two network evaluations, trained together to land where the teacher's solver does.

The first gives a rough draw. The second sees it under the same noise, scaled to `sigma_middle`.
"""

import operator
from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Generator, Tensor, nn

from cipbench.learning.batches import Batches
from cipbench.learning.centred import Centre
from cipbench.learning.codes import Code
from cipbench.learning.losses import mean_square
from cipbench.learning.method import LearnedMethod
from cipbench.learning.training import Objective, Recipe, train
from cipbench.progress import progress
from cipbench_csgm.tuned import ScoreModel

OWN = {
    "vector": {"examples": 1_000_000, "batch": 256, "learning_rate": 2e-3, "sigma_middle": 0.5},
    "subspace": {"examples": 1_600_000, "batch": 512, "learning_rate": 6e-4, "sigma_middle": 2.0},
    "grid": {"examples": 12_000, "batch": 16, "learning_rate": 1e-3, "sigma_middle": 1.5},
    "local": {"examples": 16_000, "batch": 16, "learning_rate": 1e-3, "sigma_middle": 1.5},
}
REUSE = 8  # a teacher's draw costs more than a step on it, and is worth about this many
TEACHING = 0.2  # the share of a wall-clock budget that the teacher draws for
MOST_VALUES = 2**27  # kept of the teacher's draws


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
        teacher = self.context.base.model
        self.load_state_dict(teacher.state_dict(), strict=False)
        self.finisher.load_state_dict(self.denoiser.state_dict(), strict=False)
        super().learn(batches, rng)

    def learn_centre(self, centre: Centre, batches: Batches, rng: np.random.Generator) -> None:
        """It is the teacher's."""

    def learn_rest(self, batches: Batches, start: float, rng: np.random.Generator) -> None:
        lessons = self._lessons(batches, self.seeded(rng))

        def loss(generator: Generator) -> Tensor:
            paths, y = lessons.draw(self.options.batch, generator)
            noise, end = paths.unbind(1)
            with self.autocast():
                drawn = self._two_steps(operator.call, noise, self.denoiser.network.embed(y))
            # Not squared, or where the solver's paths part the student would land between them.
            return (mean_square(drawn - end, self.coarse) + 1e-8).sqrt().mean()

        train(self, [Objective(nn.ModuleList([self.denoiser, self.finisher]), loss)], Recipe(), rng)

    @torch.no_grad()
    def _lessons(self, batches: Batches, generator: Generator) -> Batches:
        """Noise and where the solver takes it, for each y. So far `denoiser` is the teacher's."""
        options = self.options
        paths: list[Tensor] = []
        given: list[Tensor] = []
        share = 0.0
        with progress("Drawing from the teacher") as show:
            while share < 1:
                _, y = batches.draw(options.batch, generator)
                with self.autocast():
                    noise, context = self.begin(y, len(y), generator)
                    paths.append(torch.stack([noise, self.solved(noise, context, True)], 1))
                given.append(y)
                spent = len(paths) * options.batch * REUSE / (options.examples * options.effort)
                if options.seconds:
                    spent = self.meter.read()["seconds"] / (TEACHING * options.seconds)
                share = max(spent, len(paths) * (paths[0].numel() + y.numel()) / MOST_VALUES)
                show(min(share, 1))
        return Batches(torch.cat(paths), torch.cat(given), lambda rows, _: rows)

    def draw_rest(self, y: Tensor, count: int, generator: Generator, fitting: bool) -> Tensor:
        return self._two_steps(self.counted, *self.begin(y, count, generator))

    def _two_steps(self, call: Callable[..., Tensor], noise: Tensor, context: Tensor) -> Tensor:
        middle = torch.full_like(self.sigma_max[None], self.options.sigma_middle)
        rough = call(self.denoiser, noise, self.sigma_max[None], context)
        return call(self.finisher, rough + middle / self.sigma_max * noise, middle, context)
