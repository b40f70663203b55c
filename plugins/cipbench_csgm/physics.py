"""The score model with the forward map in the loop: a `Cascade` before it, a `Correction` after."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from cipbench import InputError
from cipbench.learning import Batches, Trainer, spread
from cipbench.learning.batches import evenly, held_out_count, held_out_rows
from cipbench.learning.mean_network import MeanNetwork
from cipbench.learning.pipeline import Measure, Pipeline, Sampler, in_chunks
from cipbench.learning.regions import Centre, Example
from cipbench.learning.representations import Residual
from cipbench.learning.training.trainer import seeded
from cipbench.support import haar
from cipbench.support.progress import progress
from cipbench_csgm import CsgmPhysics
from cipbench_csgm.cascade import Cascade
from cipbench_csgm.corrections import Correction, OfField, OfVector
from cipbench_csgm.misfit import Misfit

ANCHORS = ("none", "data", "mean")
POOL_VALUES = 2**24  # of z, in the pairs that the stages learn from
FEWEST_PAIRS = 8
MOST_REPEATS = 4  # of a pair in that pool, each with its own noise
FEWEST_USES = 32  # examples in the budget, for each of them
PHYSICS_SHARE = 0.2  # of a wall-clock budget, that the pool's physics may take
PILOTS = 512
TRIAL_CASES, TRIAL_DRAWS = 24, 6
SPOILT = 0.25  # a rise in `_loss`, beyond which a matched spread is not worth its misfit


@dataclass(frozen=True)
class Posterior:
    """What the draws of one measurement share."""

    misfit: Misfit
    estimate: Tensor | None
    draw: Sampler
    correction: Correction | None


class PhysicsPipeline(Pipeline):
    """It draws one case at a time.

    Attributes:
        anchor: The index in `ANCHORS` of the correction that did best.
        factors: On each band of a field's scatter, which a correction narrows, for each anchor.
    """

    options: CsgmPhysics.FitOptions
    anchor: Tensor
    factors: Tensor

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        options, problem = self.options, self.context.problem
        if options.network == "unet" and not options.local_scale:
            raise InputError("With a U-Net, 'csgm-physics' needs a mean_network with local_scale.")
        if options.representation == "latents" and "latent_misfit" not in problem.offers:
            raise InputError("'csgm-physics' needs latents whose likelihood is a sum of squares.")
        self.register_buffer("anchor", torch.zeros((), dtype=torch.long))
        self.register_buffer("factors", torch.ones(len(ANCHORS), max(options.spread_bands, 1)))
        self.to(self.context.device)

    @property
    def batched(self) -> bool:
        return False

    @property
    def anchors(self) -> tuple[str, ...]:
        return ANCHORS if isinstance(self.mean_network, Cascade) else ANCHORS[:2]

    def new_mean_network(self) -> MeanNetwork:
        is_field = self.options.network == "unet"
        return Cascade(self.setup) if is_field else super().new_mean_network()

    def learn(
        self, batches: Batches, measure: Measure, trainer: Trainer, sampling: Any, has_mean: bool
    ) -> None:
        if not isinstance(cascade := self.mean_network, Cascade):
            super().learn(batches, measure, trainer, sampling, has_mean)
            return self._choose_anchor(batches, measure, trainer.generator(), sampling)
        trainer, last = trainer.split(1 - self.options.regions)
        first, rest = trainer.split(self.options.mean_network)
        (z, y), misfit = self._pool(batches, measure, trainer.generator()), partial(Misfit, self)
        first, recipe = replace(first, pure=True), self.model.mean_recipe()
        residuals = cascade.learn_stages(batches, (z, y), misfit, first, recipe)
        self.learn_around(cascade, residuals, rest, sampling)
        self._choose_anchor(batches, measure, generator := trainer.generator(), sampling)
        anchor, estimates = ANCHORS[int(self.anchor)], residuals.y[:, : 2 * z.shape[1]]

        def example(rows: Tensor) -> Example:
            cases = self._posterior(y[rows], generator, sampling, anchor != "none", estimates[rows])
            drawn = self._corrected(cases, cases.draw(len(rows), generator), anchor, generator)
            return Example(self._centre(cases, anchor), cases.misfit.whole(z[rows]), drawn)

        return self.regions.learn(example, z, last) if self.regions else None

    @torch.no_grad()
    def sample(
        self, y: Tensor, draws: int, rngs: Sequence[np.random.Generator], sampling: Any
    ) -> Tensor:
        anchor = ANCHORS[int(self.anchor)] if sampling.anchor == "auto" else sampling.anchor
        if anchor not in self.anchors:
            raise InputError(f"anchor={anchor} needs a U-Net.")

        def of_case(y: Tensor, rng: np.random.Generator) -> Tensor:
            generator = seeded(rng, self.context.device)
            posterior = self._posterior(y.float(), generator, sampling, anchor != "none")
            calibrated = self.calibration(self._centre(posterior, anchor)) if self.regions else None

            def some(count: int, generator: Generator) -> Tensor:
                z = self._corrected(posterior, posterior.draw(count, generator), anchor, generator)
                return self.decode(calibrated(z) if calibrated else z, y, generator)

            return in_chunks(lambda _: some, draws, math.prod(self.x.shape), [rng], self.context)

        return torch.cat([of_case(*case) for case in zip(y.split(1), rngs, strict=True)])

    def _pool(
        self, batches: Batches, measure: Measure, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        """Evenly spaced, so that it holds out the same pairs as the other networks do."""
        pairs, device = len(batches.z), batches.z.device
        worth = int(self.options.examples * self.options.budget_scale) // FEWEST_USES
        if seconds := self.options.seconds:
            worth = int(PHYSICS_SHARE * seconds / self._seconds_a_pair(measure, generator))
        count = max(
            min(POOL_VALUES // batches.z[0].numel(), MOST_REPEATS * pairs, worth), FEWEST_PAIRS
        )
        rows = evenly(count, pairs, device)
        z, y = batches.z[rows], measure(rows, generator)
        if isinstance(self.x, Residual):
            for part, given in zip(z.split(64), y.split(64), strict=True):
                part -= self.x.explained(self.encode_y(given))
        return z, y

    def _seconds_a_pair(self, measure: Measure, generator: Generator) -> float:
        """That the physics of all stages takes. The first call may compile it."""
        rows = torch.zeros(FEWEST_PAIRS, dtype=torch.long, device=generator.device)
        misfit, (channels, *grid), times = Misfit(self, measure(rows, generator)), self.x.shape, []
        for _ in range(2):
            blank = misfit.encoded.new_zeros(len(rows), 2 * channels, *grid)
            misfit.feedback(blank, self.options.iterations, generator)
            times.append(self.context.meter.read()["seconds"])
        return max((times[1] - times[0]) * self.options.stages / len(rows), 1e-9)

    def _posterior(
        self,
        y: Tensor,
        generator: Generator,
        sampling: Any,
        corrects: bool,
        estimate: Tensor | None = None,
    ) -> Posterior:
        misfit, mean = Misfit(self, y), self.mean_network
        if not isinstance(mean, Cascade):
            estimate = self.estimate(misfit.encoded)
        elif estimate is None:
            estimate = mean.estimate(misfit, generator)
        draw = partial(self.draw, misfit.encoded, estimate, sampling=sampling)
        if not corrects:
            return Posterior(misfit, estimate, draw, None)
        if estimate is None or not isinstance(mean, Cascade):
            return Posterior(misfit, estimate, draw, OfVector(misfit, draw(PILOTS, generator)))
        centre, scale, _ = self.centre(misfit.encoded, estimate)
        scale = scale * mean.seen_scale
        correction = OfField(misfit, centre, scale, self.options.iterations, generator)
        return Posterior(misfit, estimate, draw, correction)

    def _centre(self, posterior: Posterior, anchor: str) -> Centre:
        centre, field = (
            self.centre(posterior.misfit.encoded, posterior.estimate),
            posterior.correction,
        )
        return centre._replace(mean=field.centres[anchor]) if isinstance(field, OfField) else centre

    def _corrected(
        self, posterior: Posterior, z: Tensor, anchor: str, generator: Generator
    ) -> Tensor:
        if anchor == "none" or not posterior.correction:
            return z
        return self._widened(posterior, posterior.correction(z, anchor, generator), anchor)

    def _widened(self, posterior: Posterior, z: Tensor, anchor: str) -> Tensor:
        if not isinstance(field := posterior.correction, OfField):
            return z
        scatter = spread.rescaled(field.scatter(z, anchor), self.factors[ANCHORS.index(anchor)])
        return field.centres[anchor] + field.scale * scatter

    def _match_spread(
        self, fields: list[OfField], truths: Sequence[Tensor], drawn: list[Tensor], anchor: str
    ) -> None:
        """Set an anchor's factors, from each held-out case's truth and corrected draws."""
        cases = list(zip(fields, truths, drawn, strict=True))
        true = torch.cat([one.scatter(truth, anchor).expand_as(z) for one, truth, z in cases])
        made = torch.cat([one.scatter(z, anchor) for one, _, z in cases])
        scale = torch.cat([one.scale.expand_as(z) for one, _, z in cases])
        factors = self.factors[ANCHORS.index(anchor)]
        factors.copy_(spread.matching_factors(true, made, len(factors), scale))

    @torch.no_grad()
    def _choose_anchor(
        self, batches: Batches, measure: Measure, generator: Generator, sampling: Any
    ) -> None:
        """A correction counts the data twice, which harms draws that fit already. So each is tried
        on held-out pairs, and one is taken only if it clearly beats having none."""
        pairs, anchors = len(batches.z), self.anchors
        count = min(held_out_count(pairs), TRIAL_CASES)
        rows = held_out_rows(count, pairs, batches.z.device)
        truths, cases = batches.z[rows].split(1), list[Posterior]()
        drawn: dict[str, list[Tensor]] = {name: [] for name in anchors}
        with progress("Trying corrections") as show:
            for y in measure(rows, generator).split(1):
                cases.append(case := self._posterior(y, generator, sampling, True))
                z = case.draw(TRIAL_DRAWS, generator)
                for name in anchors:
                    drawn[name].append(self._corrected(case, z, name, generator))
                show(len(cases) / count)

        def losses(draws: Iterable[Tensor]) -> Tensor:
            return torch.stack(list(map(_loss, cases, truths, draws)))

        found = {name: losses(drawn[name]) for name in anchors}
        fields = [one.correction for one in cases if isinstance(one.correction, OfField)]
        for name in anchors[1:] if fields else ():
            self._match_spread(fields, truths, drawn[name], name)
            widened = losses(map(self._widened, cases, drawn[name], [name] * count))
            # Rescaling a band can spoil a sum that very precise data hold fixed.
            if _clear_gain(widened, found[name]) > SPOILT:
                self.factors[ANCHORS.index(name)] = 1
            else:
                found[name] = widened
        gains = [_clear_gain(found["none"], found[name]) for name in anchors]
        self.anchor.fill_(best := gains.index(max(gains)))
        self.context.meter.notes["anchor"] = anchors[best]


def _clear_gain(before: Tensor, after: Tensor) -> float:
    """The mean fall of a loss over cases if that is two standard errors, or else 0."""
    gains = (before - after).nan_to_num(-1e9, 1e9, -1e9)
    error = gains.std(correction=0) / max(len(gains) - 1, 1e-9) ** 0.5
    return float(gains.mean()) if gains.mean() > 2 * error else 0.0


def _loss(posterior: Posterior, truth: Tensor, draws: Tensor) -> Tensor:
    """ln(multiscale CRPS) + ln(1 + |excess misfit|), of one case's draws."""
    errors = (draws - truth).movedim(0, -1).contiguous()
    bands = haar.bands(errors) if errors.ndim > 2 else [errors]
    crps = torch.stack([_crps(band) for band in bands])
    squares = posterior.misfit(torch.cat([truth, draws])).square().mean(1)
    return crps.clamp_min(1e-12).log().mean() + (squares[1:].median() - squares[0]).abs().log1p()


def _crps(errors: Tensor) -> Tensor:
    """The mean over values, of a few draws on the last axis. It is not the scores' own, so that an
    edit to those discards no fit."""
    count, gaps = errors.shape[-1], errors[..., None] - errors[..., None, :]
    return errors.abs().mean() - gaps.abs().mean() * count / (count - 1) / 2
