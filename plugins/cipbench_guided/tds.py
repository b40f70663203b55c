"""The twisted diffusion sampler (Wu et al. 2023, arXiv:2306.17775).

Sequential Monte Carlo along the reverse diffusion. Particles are pushed and weighted by a twist,
p(y | D(x, sigma))^(1 / T), which ends as the likelihood itself. So it is exact as particles and
steps grow. A run's particles share ancestors, so each draw has a run of its own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from cipbench.diffusion import GuidedSampler, LevelOptions

if TYPE_CHECKING:
    from torch import Generator, Tensor


class Tds(GuidedSampler):
    """Guided particles, weighted and resampled so that the guidance leaves no bias."""

    name = "tds"
    builds_on = "diffusion-prior"
    presets = {"smoke": {"steps": 6, "particles": 2}}

    class SampleOptions(LevelOptions):
        particles: int = Field(16, ge=1, le=4096, description="in the run behind each draw")
        widening: float = Field(1.0, ge=0, description="w in T = 1 + (w sigma / scale)^2")

    def particles(self) -> int:
        return self.sample_options.particles

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        import torch

        from cipbench.diffusion.solvers import ancestral_moments, extrapolated
        from cipbench.learning import normal, per_channel

        sigmas, size = self.sigmas(), self.particles()
        x = self.start(y, sigmas[0], count * size, generator)
        logs, previous = x.new_zeros(len(x)), x  # each log weight, without its twist
        for i, sigma in enumerate(sigmas[:-1]):
            with torch.enable_grad():
                denoised = self.denoise(x.requires_grad_(), sigma)
                twist = self.log_likelihood(denoised, y) / self.temperature(sigma)
                [slope] = torch.autograd.grad(twist.sum(), x)
            target = extrapolated(previous, denoised, sigmas, i)
            mean, sd = ancestral_moments(x, target, sigma, sigmas[i + 1])

            weights = (logs + twist).view(count, size).softmax(1)
            uneven = size * weights.square().sum(1, keepdim=True) > 2  # half are effective
            own = torch.arange(len(x), device=x.device)
            kept = torch.where(uneven, _resampled(weights, size, generator), own.view(count, size))
            logs = torch.where(uneven, -twist[kept], logs[kept]).flatten()
            mean, push, previous = (v[kept.flatten()] for v in (mean, sd * slope, denoised))

            # The weights allow any push. One that is longer than the noise would only be wasted.
            length = push.flatten(1).norm(dim=1)
            push *= per_channel((x[0].numel() ** 0.5 / length).clamp_max(1), x)
            noise = normal(x.shape, generator)
            logs -= (push * (noise + push / 2)).flatten(1).sum(1)
            x = mean + sd * (push + noise)
        denoised = self.denoise(x, sigmas[-1])
        weights = (logs + self.log_likelihood(denoised, y)).view(count, size).softmax(1)
        return denoised[_resampled(weights, 1, generator).flatten()]


def _resampled(weights: Tensor, count: int, generator: Generator) -> Tensor:
    """Systematically: (run, particle) -> `count` indices for each run, into all the particles."""
    import torch

    (runs, size), device = weights.shape, weights.device
    offsets = torch.rand((runs, 1), generator=generator, device=device)
    places = (offsets + torch.arange(count, device=device)) / count
    chosen = torch.searchsorted(weights.cumsum(1), places, right=True).clamp_max(size - 1)
    return chosen + size * torch.arange(runs, device=device)[:, None]
