"""Calibrates the contrast of small regions, which a network's loss hardly weighs.

A faint spot in smooth tissue is rare beside edges and noise. So networks shrink it as they do the
texture, and are too sure of it; yet it is where a user asks for an interval. Let c be the contrast
of a disc against its surround, in (z - m) / s. For each place and radius, a small MLP predicts the
mean and sd of c in the truth and in the draws, and each draw is moved, by least squares, to have

    c' = mean_true + (c - mean_drawn) sd_true / sd_drawn

This is the member-by-member calibration of weather ensembles (Van Schaeybroeck and Vannitsem 2015),
with a network for the regression (Rasp and Lerch 2018).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from cipbench.learning import discs, spread
from cipbench.learning.batches import Batches, evenly, held_out_count, held_out_rows, per_draw
from cipbench.learning.networks.blocks import zeroed
from cipbench.learning.training.recipe import Recipe
from cipbench.learning.training.trainer import Trainer
from cipbench.support.progress import progress

FEATURES, WIDTH = 22, 48
SPOTS, PEAKS, SMOOTH, LOG_SCALE = slice(0, 3), slice(3, 6), 6, 7  # among the features
EDGE = 10.0  # times the usual s: a step from one tissue to another
SEEN_VALUES, HELD_VALUES, CHUNK_VALUES = 2**24, 2**20, 2**18  # of z, in the pairs drawn for
USES, FEWEST = 128, 8  # examples in the budget for each of those pairs, and their least number
PLACES_A_FIELD, PLACES_A_STEP, RATE = 512, 1024, 8e-3
ORDINARY = 0.25  # the share of places that are picked without regard to spots
FARTHEST, MOST_CHANGE = 8.0, 2.5  # of a residual in training, and of the factor on a contrast
REFINEMENTS, STRIDE = 2, 1.8  # steps of weighted least squares, which converge below a stride of 2
FAINT = 0.7  # times the usual s: the contrast from which a spot stands out
CAUTION = 0.28
"""Added to ln sd_true at a peak. A spot that is picked for standing out errs more than its features
tell. Chosen on validation phantoms and patients, since a fit holds out too few spots to show it."""


class Centre(NamedTuple):
    """What the draws of each case scatter around, as fields (case, channels, rows, columns)."""

    mean: Tensor
    scale: Tensor
    explained: Tensor
    """The part of the mean that is a plain picture of y."""


class Example(NamedTuple):
    centre: Centre
    truth: Tensor
    drawn: Tensor
    """One draw of each case."""


class Calibration(NamedTuple):
    """Changes each contrast c by shift + stretch c. Maps are (case, channels, radius, *grid)."""

    centre: Centre
    shift: Tensor
    stretch: Tensor
    peaks: Tensor

    def __call__(self, z: Tensor) -> Tensor:
        """Draws (count, *z), an equal run for each case."""
        maps = self.shift, self.stretch, self.peaks, self.centre.scale
        shift, stretch, peaks, scale = (per_draw(one, len(z)) for one in maps)
        change = torch.addcmul(shift, discs.contrasts(_residual(z, self.centre)), stretch)
        # No field has all these contrasts, and plain least squares would fall short at each peak.
        move = discs.with_contrasts(change)
        for _ in range(REFINEMENTS):
            move += discs.with_contrasts((change - discs.contrasts(move)) * peaks)
        return z.addcmul(scale, move)


class Regions(nn.Module):
    """Each channel is treated as a field of its own.

    Attributes:
        usual: The typical s, where the field varies at all.
        factors: On sd_true at each radius, from held-out pairs.
    """

    usual: Tensor
    factors: Tensor
    level: Tensor
    size: Tensor

    def __init__(self) -> None:
        super().__init__()
        head = zeroed(nn.Linear(WIDTH, 4 * len(discs.RADII)))
        hidden = nn.Linear(FEATURES, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()
        self.network = nn.Sequential(*hidden, head)
        self.register_buffer("usual", torch.ones(()))
        self.register_buffer("factors", torch.ones(len(discs.RADII)))
        self.register_buffer("level", torch.zeros(FEATURES))
        self.register_buffer("size", torch.ones(FEATURES))

    def learn(self, example: Callable[[Tensor], Example], z: Tensor, trainer: Trainer) -> None:
        """`example` takes the numbers of some of the pairs, which are as many as `z`."""
        picked, held_out = self._examples(example, len(z), z[0].numel(), trainer)
        generator = trainer.generator()
        contrasts, features = map(torch.cat, zip(*picked, strict=True))
        self.level.copy_(features.mean(0))
        self.size.copy_(features.std(0).clamp_min(1e-3))
        each = min(max(PLACES_A_STEP // trainer.options.batch, 1), PLACES_A_FIELD // 8)
        # Places of the last fields watch for overfitting, which shared fields would hide.
        rows = torch.arange(len(features) // each * each, device=generator.device).view(-1, each)
        cut = len(rows) - held_out_count(len(rows))
        mixed = torch.randperm(cut * each, generator=generator, device=generator.device)
        order = torch.cat([mixed.view(-1, each), rows[cut:]])

        def loss(contrasts: Tensor, features: Tensor, _: Generator) -> Tensor:
            mean, log_sd = self._moments(features, self.network)
            return (log_sd + ((contrasts - mean) * (-log_sd).exp()).square() / 2).mean()

        places = Batches(contrasts[order], features[order], lambda rows, _: rows)
        rate = RATE / trainer.options.learning_rate
        recipe = Recipe(weight_decay=0.1, muon=False, rate_factor=rate)
        trainer = replace(trainer, pure=True)
        trainer.minimise(self.network, loss, places, recipe, lambda *batch: loss(*batch).exp())
        self._match_spread(held_out)

    def calibration(self, centre: Centre, network: Callable[[Tensor], Tensor]) -> Calibration:
        """For the draws of some cases. `network` calls this module's own."""
        features = self._features(centre)
        mean, log_sd = self._moments(features, network)
        spots = (features[..., SPOTS] / FAINT).square().tanh() * features[..., PEAKS]
        log_sd[..., 0, :] += CAUTION * spots * features[..., SMOOTH, None]
        return self._calibration(centre, features, mean, log_sd)

    def _calibration(
        self, centre: Centre, features: Tensor, mean: Tensor, log_sd: Tensor
    ) -> Calibration:
        (true, drawn), (wanted, found) = mean.unbind(-2), log_sd.unbind(-2)
        ratio = ((wanted - found).exp() * self.factors).clamp(1 / MOST_CHANGE, MOST_CHANGE)
        # Edges are left alone. The networks attend to those, and the data are strict about them.
        share = (2 * features[..., SMOOTH, None]).clamp_max(1)
        peaks = STRIDE * features[..., PEAKS] ** 3
        maps = share * (true - drawn * ratio), share * (ratio - 1), peaks
        return Calibration(centre, *(one.movedim(-1, 2).contiguous() for one in maps))

    def _moments(
        self, features: Tensor, network: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The mean and ln sd (..., 2, radius), of the truth and then of the draws."""
        found = network((features - self.level) / self.size).float()
        mean, log_sd = found.unflatten(-1, (2, 2, len(discs.RADII))).unbind(-3)
        return mean / 3, log_sd.clamp(-4, 4) - 1  # a contrast's sd is about a third

    def _features(self, centre: Centre) -> Tensor:
        """(case, channels, rows, columns, FEATURES)."""
        mean, scale = centre.mean / self.usual, centre.scale / self.usual
        detail, same = discs.detail(mean, EDGE)  # a plain contrast would mostly show edges
        gap, log_scale = (centre.explained / self.usual - mean) / scale.clamp_min(1), scale.log()
        spots, smooth = discs.contrasts(detail), 1 + discs.means(same - 1)[:, :, 1:2]
        highest = F.max_pool2d(spots.abs().flatten(1, 2), 9, 1, 4).view(spots.shape)
        first = spots, spots.abs() / (highest + 1e-6), smooth.clamp(0, 1) ** 8
        plain = torch.stack([log_scale, same, detail, centre.mean], 2), smooth
        squeezed = discs.contrasts(gap).asinh(), discs.contrasts(mean).asinh()
        blurred = discs.means(detail)[:, :, :2], discs.means(log_scale)[:, :, 1:]
        return torch.cat([*first, *plain, *squeezed, *blurred], 2).movedim(2, -1)

    @torch.no_grad()
    def _examples(
        self, example: Callable[[Tensor], Example], pairs: int, size: int, trainer: Trainer
    ) -> tuple[list[tuple[Tensor, Tensor]], Example]:
        """Places in pairs that the other networks trained on, and some held-out pairs whole."""
        options, (begin, end), generator = trainer.options, trainer.span, trainer.generator()
        worth = max(int(options.examples * options.budget_scale * (end - begin)) // USES, FEWEST)
        held, chunk = held_out_count(pairs), max(CHUNK_VALUES // size, 1)
        rows = held_out_rows(min(worth, max(HELD_VALUES // size, 2)), pairs, generator.device)
        centres, *fields = zip(*map(example, rows.split(chunk)), strict=True)
        centre = Centre(*map(torch.cat, zip(*centres, strict=True)))
        scales = centre.scale.reshape(-1, 1)
        self.usual.copy_(spread.quantile(scales, spread.varying(scales), 0.5)[0])

        rows = evenly(min(worth, max(SEEN_VALUES // size, FEWEST)), pairs - held, generator.device)
        picked, deadline = [], (options.seconds or math.inf) * (begin + end) / 2
        with progress("Drawing, to calibrate regions") as show:
            for part in rows.split(chunk):
                picked.append(self._picked(example(part), generator))
                show(min(len(picked) * chunk / len(rows), 1))
                if trainer.context.meter.read()["seconds"] > deadline:
                    break
        return picked, Example(centre, *map(torch.cat, fields))

    @torch.no_grad()
    def _picked(self, example: Example, generator: Generator) -> tuple[Tensor, Tensor]:
        """The contrasts (place, 2, radius) and features (place, FEATURES) at some places. They are
        picked from y alone, so the regression stays true to the posterior."""
        centre, features = example.centre, self._features(example.centre).flatten(0, -2)
        both = (_residual(z, centre).clamp(-FARTHEST, FARTHEST) for z in example[1:])
        contrasts = torch.stack(
            [discs.contrasts(one).movedim(2, -1).flatten(0, -2) for one in both], 1
        )
        below = _interest(features).double().cumsum(0)
        count, device = PLACES_A_FIELD * len(example.truth), generator.device
        chance = torch.rand(count, generator=generator, device=device) * below[-1]
        places = torch.searchsorted(below, chance.sort().values).clamp_max(len(below) - 1)
        return contrasts[places], features[places]

    @torch.no_grad()
    def _match_spread(self, example: Example) -> None:
        """Widen each radius until its 90% interval holds. So few fields hold few spots, and so
        those count for less here, and their chance never narrows an interval."""
        centre, features = example.centre, self._features(example.centre)
        (mean, log_sd), weights = self._moments(features, self.network), _interest(features).sqrt()

        def sizes(z: Tensor) -> Tensor:
            contrasts = discs.contrasts(_residual(z, centre)).movedim(2, -1)
            standard = (contrasts - mean[..., 0, :]) * (-log_sd[..., 0, :]).exp()
            return spread.quantile(standard.flatten(0, -2).abs(), weights, spread.LEVEL)

        wanted = sizes(example.truth)
        for _ in range(spread.ROUNDS):
            found = sizes(self._calibration(centre, features, mean, log_sd)(example.drawn))
            self.factors.mul_(torch.where(found > 0, wanted / found, 1)).clamp_(1, MOST_CHANGE)


def _interest(features: Tensor) -> Tensor:
    """Greatest at a spot in smooth tissue, and least where nothing varies."""
    ordinary = features[..., LOG_SCALE].sigmoid().square() + 1e-9
    peaks = (features[..., SPOTS].clamp(-3, 3) ** 4 + 0.03) * features[..., PEAKS] ** 4
    spots = ordinary * features[..., SMOOTH] * peaks[..., 1] + 1e-12
    return torch.lerp(spots / spots.mean(), ordinary / ordinary.mean(), ORDINARY)


def _residual(z: Tensor, centre: Centre) -> Tensor:
    return (z - per_draw(centre.mean, len(z))) / per_draw(centre.scale, len(z))
