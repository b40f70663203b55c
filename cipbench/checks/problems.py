"""Checks of a problem: that its parts describe one and the same simulator."""

import numpy as np
import torch

from cipbench.checks.densities import UNLIKELY, require_agreement
from cipbench.checks.references import ReferenceChecks
from cipbench.checks.report import Report, require
from cipbench.interfaces.problem import Cases, Pairs, Problem
from cipbench.runs.data import simulate_arrays
from cipbench.support.seeds import stream

FEW, MANY = 6, 400  # cases
OWN_GENERATOR = "Draw each case, and its noise, from its own generator in `cases.rngs`."


class ProblemChecks:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.offers = problem, problem.offers()

    def run(self) -> Report:
        report = Report(self.problem.name)
        if report.attempt(self.pairs_are_finite_and_of_the_declared_shapes):
            report.attempt(self.x_is_within_its_bounds)
            report.attempt(self.a_case_is_the_same_in_any_batch)
            report.attempt(self.cases_and_splits_differ)
            report.attempt(self.each_case_has_its_own_noise)
            optional = {
                "forward": self.forward_gives_the_clean_y_and_its_gradient,
                "noise": self.fresh_noise_is_like_the_simulated_noise,
                "features": self.features_lie_on_the_grid_of_x,
                "log_likelihood": self.the_likelihood_agrees_with_the_simulator,
                "denoiser": self.the_denoiser_is_the_mean_of_the_simulated_x,
                "latents": self.the_latent_density_agrees_with_the_simulator,
            }
            for offer, check in optional.items():
                if offer in self.offers:
                    report.attempt(check)
            if "reference" in self.offers and type(self.problem).reference is not Problem.reference:
                reference = ReferenceChecks(self.problem)
                report.attempt(reference.the_reference_is_calibrated_against_simulated_truths)
                report.attempt(reference.the_reference_agrees_with_itself)
        return report

    def pairs_are_finite_and_of_the_declared_shapes(self) -> None:
        simulate_arrays(self.problem, "train", FEW)
        self.pairs = self.problem.simulate(Cases("train", range(FEW)))

    def x_is_within_its_bounds(self) -> None:
        quantity = self.problem.x
        beyond = quantity.masked(quantity.clipped(x := np.asarray(self.pairs.x, float)) != x)
        require(
            not beyond.any(),
            f"x runs from {x.min():g} to {x.max():g}, but draws are clipped to "
            f"{quantity.bounds[0]} to {quantity.bounds[1]}. Widen the bounds.",
        )

    def a_case_is_the_same_in_any_batch(self) -> None:
        part = self.problem.simulate(Cases("train", [4, 1]))
        require(
            _close(part.x, self.pairs.x[[4, 1]]) and _close(part.y, self.pairs.y[[4, 1]]),
            "A case changes with its batch, as when a batch shares one generator or one noise "
            f"draw, or a global generator is used. {OWN_GENERATOR}",
        )

    def cases_and_splits_differ(self) -> None:
        test = self.problem.simulate(Cases("test", range(FEW)))
        require(
            (self.pairs.x != self.pairs.x[0]).any() and (test.y != self.pairs.y).any(),
            f"The seed is ignored: cases or splits repeat each other. {OWN_GENERATOR}",
        )

    def each_case_has_its_own_noise(self) -> None:
        noise = self.pairs.y - self._clean(self.pairs)
        require(
            not (noise.any() and _close(noise[1:], noise[:-1])),
            f"All cases share one noise draw. {OWN_GENERATOR}",
        )

    def forward_gives_the_clean_y_and_its_gradient(self) -> None:
        x = torch.tensor(self.pairs.x, dtype=torch.float64, requires_grad=True)
        clean = self.problem.forward(x)
        require(
            _close(clean.detach().numpy(), self._clean(self.pairs)),
            "`forward(x)` is not the simulated `y_clean`. Build the pairs with `self.measure`.",
        )
        require(
            clean.requires_grad, "`forward` has no gradient. Write it in torch, or leave it out."
        )
        weights = torch.from_numpy(stream("check").standard_normal(clean.shape))
        step = 1e-5 * torch.from_numpy(stream("step").standard_normal(x.shape)) * x.detach().abs()
        slope = float((torch.autograd.grad((weights * clean).sum(), x)[0] * step).sum())
        with torch.no_grad():
            change = weights * (self.problem.forward(x + step) - self.problem.forward(x - step)) / 2
        require(
            abs(float(change.sum()) - slope) <= 0.05 * float(change.norm()),
            "The gradient of `forward` differs from finite differences. Look for `detach`, NumPy "
            "or a wrong adjoint.",
        )

    def fresh_noise_is_like_the_simulated_noise(self) -> None:
        assert self.problem.noise is not None
        pairs = self.problem.simulate(Cases("train", range(MANY)))
        if pairs.y_clean is None:
            return
        clean, generator = torch.tensor(pairs.y_clean), torch.Generator().manual_seed(0)
        fresh = (self.problem.noise.resample(clean, generator) - clean).numpy()
        require(
            not _close(fresh[1:], fresh[:-1]),
            "`noise.resample` gives a whole batch one noise draw. Draw the shape of `clean`.",
        )
        ratio = np.abs(fresh).mean() / np.abs(pairs.y - pairs.y_clean).mean()
        require(
            abs(np.log(ratio)) < 0.05 + 1.5 * UNLIKELY / fresh.size**0.5,
            f"`noise` is {ratio:.2f} times as large as y - y_clean. Give both the same level.",
        )

    def features_lie_on_the_grid_of_x(self) -> None:
        features = self.problem.features(torch.tensor(self.pairs.y, dtype=torch.float32))
        require(
            features.ndim == 4 and features.shape[2:] == self.problem.x.shape[-2:],
            f"`features` gave {tuple(features.shape)}; return (batch, channels, rows, columns).",
        )

    def the_likelihood_agrees_with_the_simulator(self) -> None:
        def density(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            fields = torch.tensor(self.problem.x.clipped(x), dtype=torch.float64)
            with torch.no_grad():
                return self.problem.log_likelihood(fields, torch.tensor(y).double()).numpy()

        pairs = self.problem.simulate(Cases("train", range(MANY)))
        # A step towards another case stays inside the bounds.
        require_agreement(
            "log_likelihood", density, pairs.x, pairs.y, np.roll(pairs.x, 1, 0) - pairs.x
        )

    def the_denoiser_is_the_mean_of_the_simulated_x(self) -> None:
        """Its error is then uncorrelated with anything that is made from the noisy x."""
        x = np.asarray(self.problem.simulate(Cases("train", range(MANY))).x, float)
        centre, rng = x.mean(0), stream("check")
        for sigma in x.var(0).mean() ** 0.5 * np.array([1.0, 8.0]):
            noisy = x + sigma * rng.standard_normal(x.shape)
            denoised = self.problem.denoise(torch.tensor(noisy), torch.tensor([sigma])).numpy()
            for made in (denoised, noisy):
                products = ((x - denoised) * (made - centre)).reshape(MANY, -1).sum(1)
                require(
                    abs(products.mean()) <= UNLIKELY * products.std() / MANY**0.5,
                    f"`denoise` is not the mean of x given x + noise of sd {sigma:.3g}. Give it "
                    "the simulator's prior, in physical units.",
                )

    def the_latent_density_agrees_with_the_simulator(self) -> None:
        latents = self.problem.latents
        assert latents is not None

        def density(z: np.ndarray, y: np.ndarray) -> np.ndarray:
            values = latents.log_prior(z)
            values[values > -np.inf] += latents.log_likelihood(z[values > -np.inf], y)
            return values

        pairs = self.problem.simulate(Cases("train", range(MANY)))
        require(pairs.latents is not None, "The pairs lack their latents. Pass them to `measure`.")
        z = np.asarray(pairs.latents)
        require(
            (latents.log_prior(z) > -np.inf).all(),
            "`latents.log_prior` rules out simulated cases. Widen `low` and `high`.",
        )
        steps = z.std(0) * stream("check").standard_normal(z.shape)
        require_agreement("latents.log_likelihood", density, z, pairs.y, steps)
        if "latent_gradient" in self.offers:
            point, step = torch.tensor(z[:1], requires_grad=True), 1e-6 * steps[:1]
            value = latents.log_density(point, torch.tensor(pairs.y[0]).double())
            slope = (torch.autograd.grad(value.sum(), point)[0].numpy() * step).sum()
            ahead, behind = density(z[:1] + np.r_[step, -step], pairs.y[0])
            require(
                np.isclose(2 * slope, ahead - behind, rtol=0.01, atol=1e-10),
                "The gradient of `latents.log_density` disagrees with finite differences of "
                "`log_prior` + `log_likelihood`. Keep every step from z to x in torch.",
            )

    def _clean(self, pairs: Pairs) -> np.ndarray:
        if pairs.y_clean is not None:
            return pairs.y_clean
        if "forward" in self.offers:
            return self.problem.forward(torch.tensor(pairs.x).double()).detach().numpy()
        return pairs.y


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-5 * np.abs(b).max())
