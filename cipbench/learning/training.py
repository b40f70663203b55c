"""The one training loop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Generator, Tensor, nn

from cipbench.errors import RunError
from cipbench.learning.flops import count_flops
from cipbench.learning.state import TrainingState
from cipbench.progress import announce, progress, say

if TYPE_CHECKING:
    from cipbench.learning.batches import Batches
    from cipbench.learning.model import Model

CHECKPOINT_SECONDS = 10.0
HELD_OUT_CHECKS, HELD_OUT_BATCHES = 20, 16
WARM_UP_SHARE = 0.02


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
    span: tuple[float, float] = (0.0, 1.0)
    """This stage's part of the budget, where a fit trains several networks one after another."""


def train(
    model: Model,
    objectives: Sequence[Objective],
    recipe: Recipe,
    rng: np.random.Generator,
    held_out_loss: Callable[[Generator], Tensor] | None = None,
) -> None:
    """Minimise the objectives in turn, within the budget in `model.options`.

    Each step is seeded by its number, so a resumed run repeats an unbroken one exactly.
    With `held_out_loss`, the weights kept are the last before overfitting set in.
    """
    options, meter, checkpoint = model.options, model.meter, model.context.checkpoint
    begin, end = recipe.span
    examples = options.examples * options.effort * (end - begin)
    batch, peak = options.batch * recipe.batch_factor, options.learning_rate * recipe.rate_factor
    steps = math.ceil(examples / (batch * objectives[0].repeats))
    seed, generator = int(rng.integers(2**62)), Generator(model.device)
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
    meter.counts["network_evaluations"] += state.step * batch * sum(o.repeats for o in objectives)


def train_supervised(
    model: Model,
    network: nn.Module,
    loss: Callable[[Tensor, Tensor, Generator], Tensor],
    batches: Batches,
    recipe: Recipe,
    rng: np.random.Generator,
) -> None:
    """Minimise one positive loss of (x, y), holding a few pairs out to watch for overfitting."""
    training, held_out = batches.hold_out()

    def on(pairs: Batches, generator: Generator) -> Tensor:
        x, y = pairs.draw(model.options.batch * recipe.batch_factor, generator)
        with model.autocast():
            return loss(x, y, generator)

    def held_out_loss(generator: Generator) -> Tensor:
        return torch.stack([on(held_out, generator) for _ in range(HELD_OUT_BATCHES)]).mean()

    train(model, [Objective(network, partial(on, training))], recipe, rng, held_out_loss)


def _require_finite(state: TrainingState) -> None:
    if not torch.isfinite(state.losses):
        raise RunError(
            f"The training loss became NaN or infinite by step {state.step}. "
            "Try a smaller learning_rate."
        )
