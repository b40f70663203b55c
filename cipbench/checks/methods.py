"""Checks of a method, on a few pairs of one problem."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING

import numpy as np

from cipbench.checks.report import Fault, Report, require
from cipbench.interfaces.meter import Meter
from cipbench.interfaces.method import Method
from cipbench.interfaces.problem import Pairs
from cipbench.runs.data import simulate_arrays
from cipbench.runs.training import load, sample, takes_batches, train
from cipbench.support.errors import RunError, located
from cipbench.support.seeds import stream

if TYPE_CHECKING:
    from cipbench.runs.plan import Cell

DRAWS = 7  # unlike any side of a usual x, so that swapped axes show
OWN_RANDOMNESS = "Take all randomness from `rng`, or from the global generators, which are seeded."


class MethodChecks:
    def __init__(self, cell: Cell, device: str) -> None:
        self.cell, self.device, self.traits = cell, device, cell.method.traits
        # Only test cases are sure to have the reference that an oracle needs.
        problem, split = cell.task.problem, "test" if cell.oracle else "validation"
        with cell.task.running():
            self.pairs, self.y = (
                simulate_arrays(problem, "train"),
                simulate_arrays(problem, split, 2)["y"],
            )

    def run(self) -> Report:
        with TemporaryDirectory() as self.folder, self.cell.running():
            return self._attempt_all()

    def _attempt_all(self) -> Report:
        report = Report(f"{self.cell.method.name} on {self.cell.task.problem.name}")
        basics = (self.it_fits, self.draws_have_the_shape_of_x, self.draws_are_finite)
        if all(map(report.attempt, basics)) and report.attempt(self.draws_repeat_with_their_seed):
            report.attempt(self.draws_follow_the_seed)
            report.attempt(self.draws_follow_y)
            report.attempt(self.each_draw_has_its_own_noise)
            report.attempt(self.cases_stay_apart)
            report.attempt(self.a_loaded_fit_draws_the_same)
            report.attempt(self.the_fit_repeats_with_its_seed)
        return report

    def it_fits(self) -> None:
        self.method, self.loaded = self._fitted(self.cell)

    def draws_have_the_shape_of_x(self) -> None:
        self.first = self._draw(self.method)
        for count, draws in ((DRAWS, self.first), (2, self._draw(self.method, count=2))):
            expected = (count, *self.cell.task.problem.x.shape)
            require(
                draws.shape == expected,
                f"`sample` gave shape {draws.shape} for {count} draws; return {expected}, which "
                "is (draws, *self.problem.x.shape).",
            )

    def draws_are_finite(self) -> None:
        require(
            np.isfinite(self.first).all(),
            "The draws hold NaN or infinity. Look for a division by the sd of a constant pixel, "
            "or a step size that is too large.",
        )

    def draws_repeat_with_their_seed(self) -> None:
        require(
            self._same(self._draw(self.method)),
            f"The same y and `rng` gave other draws. {OWN_RANDOMNESS} If `sample` keeps anything "
            "on self, it mixes draws between cases: keep nothing.",
        )

    def draws_follow_the_seed(self) -> None:
        ignored = all(self._same(self._draw(self.method, seed=seed)) for seed in (1, 2))
        self._require_trait("deterministic", ignored, "the seed", OWN_RANDOMNESS)

    def draws_follow_y(self) -> None:
        ignored = self._same(self._draw(self.method, case=1))
        remedy = "Condition on y, and keep nothing of one case for the next."
        self._require_trait("unconditional", ignored, "y", remedy)

    def each_draw_has_its_own_noise(self) -> None:
        if "deterministic" not in self.traits and (self.first == self.first[0]).all():
            more = self._draw(self.method, case=1, count=64)
            require(
                (more != more[0]).any(),
                "All draws of a case are equal, as when a batch shares one noise draw. Draw "
                "noise of shape (draws, ...), or declare traits = {'deterministic'}.",
            )

    def cases_stay_apart(self) -> None:
        self._draw(self.method, case=1, seed=3)
        require(
            self._same(self._draw(self.method)),
            "A case's draws change with the case before it, so draws are mixed between cases. "
            "Keep no y, chain or buffer on self from one call of `sample` to the next.",
        )
        if takes_batches(self.method):
            rngs = [stream("check", 3), stream("check", 0)]
            last = sample(self.method, self.y[::-1].copy(), DRAWS, rngs, 0)[-1]
            require(
                np.allclose(last, self.first, rtol=0, atol=0.02 * np.ptp(self.first)),
                "A case's draws change with the others in its batch. In `sample_batch`, take each "
                "case's noise from its own generator in `rngs`, and no statistic across cases.",
            )

    def a_loaded_fit_draws_the_same(self) -> None:
        remedy = "Let `save(folder)` and `load(folder)` bring back all that `fit` sets."
        try:
            draws = self._draw(self.loaded)
        except RunError:
            raise
        except Exception as error:
            raise Fault(f"After loading: {located(error)}. {remedy}") from error
        require(self._same(draws), f"The fit draws differently after loading. {remedy}")

    def the_fit_repeats_with_its_seed(self) -> None:
        if self.device == "cpu":  # a GPU's sums come in any order, and training amplifies that
            again = self._draw(self._fitted(self.cell)[0])
            require(self._same(again), f"Two fits with one `rng` differ. {OWN_RANDOMNESS}")

    def _require_trait(self, trait: str, ignored: bool, what: str, remedy: str) -> None:
        if trait in self.traits:
            require(ignored, f"The draws change with {what}; remove the trait '{trait}'.")
        else:
            require(
                not ignored, f"The draws ignore {what}. {remedy} Or declare traits = {{'{trait}'}}."
            )

    def _fitted(self, cell: Cell) -> tuple[Method, Method]:
        """As `fit` left it, and as the runner loads it."""
        base = self._fitted(cell.base)[1] if cell.base else None
        pairs = Pairs(**{name: array.copy() for name, array in self.pairs.items()})
        folder = Path(mkdtemp(dir=self.folder))
        trained = train(cell, pairs, folder, Meter(), device=self.device, base=base)
        return trained.method, load(
            cell, folder, trained.info["lost"], Meter(), device=self.device, base=base
        )

    def _draw(self, method: Method, case: int = 0, seed: int = 0, count: int = DRAWS) -> np.ndarray:
        return sample(method, self.y[[case]], count, [stream("check", seed)], seed)[0].astype(float)

    def _same(self, draws: np.ndarray) -> bool:
        return np.allclose(draws, self.first, rtol=0, atol=1e-6 * np.ptp(self.first))
