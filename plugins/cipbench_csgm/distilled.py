"""Two network evaluations, trained together to land where the teacher's solver does.

The first gives a rough draw. The second sees it under the same noise, scaled to `sigma_middle`.
"""

import operator
from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Generator, Tensor, nn

from cipbench.learning import (
    Batches,
    Model,
    Objective,
    Recipe,
    Setup,
    Trainer,
    mean_square,
    per_draw,
)
from cipbench.support.progress import progress
from cipbench_csgm import Csgm, CsgmFast
from cipbench_csgm.score_model import ScoreModel, new_denoiser

REUSE = 8  # a teacher's draw costs more than a step on it, and is worth about this many
TEACHING = 0.2  # the share of a wall-clock budget that the teacher draws for
MOST_VALUES = 2**27  # kept of the teacher's draws


class DistilledModel(Model):
    pure = batched = True
    options: CsgmFast.ModelOptions
    sigma_max: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.denoiser = new_denoiser(setup, self.options)
        self.register_buffer("sigma_max", torch.ones(()))
        self.finisher = deepcopy(self.denoiser)
        del self.finisher.network.embedding  # the two steps share what the first makes of y

    def learn(self, batches: Batches, trainer: Trainer) -> None:
        """So far `denoiser` has the teacher's weights."""
        self.finisher.load_state_dict(self.denoiser.state_dict(), strict=False)
        lessons = self._lessons(batches, trainer)

        def loss(count: int, generator: Generator) -> Tensor:
            paths, y = lessons.draw(count, generator)
            noise, end = paths.unbind(1)
            with trainer.autocast():
                drawn = self._two_steps(operator.call, noise, self.denoiser.network.embed(y))
            # Not squared, or where the solver's paths part the student would land between them.
            return (mean_square(drawn - end, self.options.block_loss) + 1e-8).sqrt().mean()

        trainer.alternate(
            [Objective(nn.ModuleList([self.denoiser, self.finisher]), loss)], Recipe()
        )

    @torch.no_grad()
    def _lessons(self, batches: Batches, trainer: Trainer) -> Batches:
        """Noise, and where the teacher's solver takes it with its default steps, for each y."""
        options, generator, base = self.options, trainer.generator(), trainer.context.base
        assert isinstance(base, Csgm) and isinstance(base.pipeline.model, ScoreModel)
        teacher, sampling = base.pipeline.model, base.sampling(Csgm.SampleOptions())
        paths: list[Tensor] = []
        given: list[Tensor] = []
        share = 0.0
        with progress("Drawing from the teacher") as show:
            while share < 1:
                _, y = batches.draw(options.batch, generator)
                noise = self.sigma_max * self.noise(len(y), y, generator)
                with trainer.autocast():
                    paths.append(torch.stack([noise, teacher.solve(noise, y, sampling)], 1))
                given.append(y)
                spent = (
                    len(paths) * options.batch * REUSE / (options.examples * options.budget_scale)
                )
                if options.seconds:
                    spent = trainer.context.meter.read()["seconds"] / (TEACHING * options.seconds)
                share = max(spent, len(paths) * (paths[0].numel() + y.numel()) / MOST_VALUES)
                show(min(share, 1))
        return Batches(torch.cat(paths), torch.cat(given), lambda rows, _: rows)

    def draw(self, y: Tensor, count: int, generator: Generator, sampling: object) -> Tensor:
        context = self.counted(self.denoiser.network.embed, y, whole=False)
        noise = self.sigma_max * self.noise(count, y, generator)
        return self._two_steps(self.counted, noise, per_draw(context, count))

    def _two_steps(self, call: Callable[..., Tensor], noise: Tensor, context: Tensor) -> Tensor:
        middle = torch.full_like(self.sigma_max[None], self.options.sigma_middle)
        rough = call(self.denoiser, noise, self.sigma_max[None], context)
        return call(self.finisher, rough + middle / self.sigma_max * noise, middle, context)
