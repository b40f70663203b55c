"""The one training loop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from cipbench.learning.flops import count_flops
from cipbench.learning.state import TrainingState
from cipbench.support.errors import RunError
from cipbench.support.progress import announce, progress, say

if TYPE_CHECKING:
    from cipbench.interfaces.method import Context
    from cipbench.learning.batches import Batches
    from cipbench.learning.options import BudgetOptions

CHECKPOINT_SECONDS = 10.0
HELD_OUT_CHECKS, HELD_OUT_BATCHES = 20, 16
WARM_UP_SHARE = 0.02
BLOCK = 4  # pixels


@dataclass(frozen=True)
class Objective:
    """A loss on one fresh batch, the network that it trains, and how many times in a step."""

    network: nn.Module
    loss: Callable[[Generator], Tensor]
    repeats: int = 1
    parts: int = 1
    """Calls of `loss` that make up a batch, where a whole one would not fit in memory."""


@dataclass(frozen=True)
class Recipe:
    """The optimisers' settings: AdamW (Loshchilov and Hutter 2019), and Muon where it helps."""

    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.0
    average: float = 0.995
    """The decay of the moving average that becomes the last objective's final weights."""
    anneal: bool = True
    """Warm the learning rate up, then take it linearly to zero."""
    clip: float | None = 1.0
    muon: bool = True
    batch_factor: int = 1
    rate_factor: float = 1.0
    """On the options, for a stage that wants other steps than the one that they were chosen for."""


@dataclass(frozen=True)
class Trainer:
    """Trains networks within a part of the budget, and resumes from a checkpoint after a kill.

    Attributes:
        span: Where that part begins and ends, as shares of the whole budget.
    """

    options: BudgetOptions
    context: Context
    rng: np.random.Generator
    span: tuple[float, float] = (0.0, 1.0)

    def split(self, share: float) -> tuple[Trainer, Trainer]:
        """For two networks that train in turn, of which the first gets that share."""
        begin, end = self.span
        middle = begin + share * (end - begin)
        return replace(self, span=(begin, middle)), replace(self, span=(middle, end))

    def generator(self) -> Generator:
        """A new one on the device, for what a fit draws outside its steps."""
        return seeded(self.rng, self.context.device)

    def autocast(self) -> torch.autocast:
        return autocast(self.options, self.context.device)

    def minimise(
        self,
        network: nn.Module,
        loss: Callable[[Tensor, Tensor, Generator], Tensor],
        batches: Batches,
        recipe: Recipe | None = None,
    ) -> None:
        """Train on one positive `loss(z, y, generator)`, which is called under the method's
        precision. A few pairs are held out, and the last weights before overfitting are kept."""
        (training, held_out), chosen = batches.hold_out(), recipe or Recipe()

        def on(pairs: Batches, generator: Generator) -> Tensor:
            z, y = pairs.draw(self.options.batch * chosen.batch_factor, generator)
            with self.autocast():
                return loss(z, y, generator)

        def held_out_loss(generator: Generator) -> Tensor:
            return torch.stack([on(held_out, generator) for _ in range(HELD_OUT_BATCHES)]).mean()

        self.alternate([Objective(network, partial(on, training))], chosen, held_out_loss)

    def alternate(
        self,
        objectives: Sequence[Objective],
        recipe: Recipe,
        held_out_loss: Callable[[Generator], Tensor] | None = None,
    ) -> None:
        """Take steps on each objective in turn, as a GAN's critic and generator do.

        Each step is seeded by its number, so a resumed run repeats an unbroken one exactly.
        """
        options, meter, checkpoint = self.options, self.context.meter, self.context.checkpoint
        begin, end = self.span
        examples = options.examples * options.budget_scale * (end - begin)
        batch, peak = (
            options.batch * recipe.batch_factor,
            options.learning_rate * recipe.rate_factor,
        )
        steps = math.ceil(examples / (batch * objectives[0].repeats))
        seed, generator = int(self.rng.integers(2**62)), Generator(self.context.device)
        with meter.warming_up():  # the first optimiser of a process imports half of torch
            networks = [objective.network for objective in objectives]
            state = TrainingState(networks, recipe, getattr(torch, options.precision))
        if checkpoint and (stored := checkpoint.load(f"{begin}")):
            state.restore(stored)
            say(f"Resuming from step {state.step}")

        def share_done() -> float:
            if options.seconds is None:
                return float(state.step / steps)
            spent = (time.monotonic() - origin) / options.seconds
            return min(max((spent - begin) / (end - begin), 0.0), 1.0)

        def step(share: float) -> None:
            generator.manual_seed(seed + state.step)
            rate = min((share + 1 / steps) / WARM_UP_SHARE, 1 - share) if recipe.anneal else 1.0
            for objective, optimizers in zip(objectives, state.optimizers, strict=True):
                weights = [weight for one in optimizers for weight in one.param_groups[0]["params"]]
                for _ in range(objective.repeats):
                    for _ in range(objective.parts):
                        loss = objective.loss(generator) / objective.parts
                        loss.backward(inputs=weights)
                        state.losses += loss.detach()
                    if recipe.clip:
                        nn.utils.clip_grad_norm_(weights, recipe.clip, foreach=True)
                    for optimizer in optimizers:
                        optimizer.param_groups[0]["lr"] = peak * rate
                        optimizer.step()
                        optimizer.zero_grad()
            state.advance()

        if state.step == 0:
            with meter.warming_up():
                state.flops_per_step = count_flops(lambda: step(0.0))

        origin = time.monotonic() - meter.read()["seconds"]  # each reading would wait for a GPU
        share = first = share_done()
        started = saved = time.monotonic()
        announced, checks = False, min(HELD_OUT_CHECKS, steps // 100)
        with progress("Training", share) as show:
            while share < 1:
                step(share)
                before, share, now = share, share_done(), time.monotonic()
                if held_out_loss and int(share * checks) > int(before * checks):
                    state.judge(lambda: held_out_loss(generator.manual_seed(seed - 1)))
                if state.step % 50 == 0:  # reading the loss makes a GPU wait
                    _require_finite(state)
                if not announced and now - started > 2 and share > first:
                    pace = (now - started) / (share - first) / (end - begin)
                    announce("Training", pace * (1 - begin - share * (end - begin)))
                    announced = True
                if checkpoint and now - saved > CHECKPOINT_SECONDS:
                    _require_finite(state)
                    checkpoint.save(state.arrays(), f"{begin}")
                    # A large model is saved less often, to keep saving under 2% of the time.
                    saved = now + 50 * (time.monotonic() - now)
                show(share)
        _require_finite(state)
        if checkpoint and end < 1:
            checkpoint.save(state.arrays(), f"{begin}")
        state.finish()
        meter.counts["flops"] += state.flops_per_step * state.step
        meter.counts["network_evaluations"] += (
            state.step * batch * sum(o.repeats for o in objectives)
        )


def mean_square(error: Tensor, block: float = 0.0) -> Tensor:
    """(batch, ...) -> (batch,): the mean square, plus `block` times that of a field's 4 x 4 means.

    In a picture the errors at edges drown those of faint, broad features, which such means bring
    out. Being quadratic, the loss is least at the same prediction for any weight.
    """
    fine = error.square().flatten(1).mean(1)
    if not block or min(error.shape[2:]) < BLOCK:
        return fine
    return fine + block * mean_square(F.avg_pool2d(error, BLOCK, BLOCK // 2))


def seeded(rng: np.random.Generator, device: str) -> Generator:
    return Generator(device).manual_seed(int(rng.integers(2**63)))


def autocast(options: BudgetOptions, device: str) -> torch.autocast:
    return torch.autocast(device, torch.bfloat16, enabled=options.precision == "bfloat16")


def _require_finite(state: TrainingState) -> None:
    if not torch.isfinite(state.losses):
        raise RunError(
            f"The training loss became NaN or infinite by step {state.step}. "
            "Try a smaller learning_rate."
        )
