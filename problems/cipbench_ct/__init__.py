"""Low-dose CT (Adler and Öktem 2018)."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench import (
    Cases,
    InputError,
    Method,
    Pairs,
    Posterior,
    Problem,
    Quantity,
    hookimpl,
    read_tuning,
)
from cipbench.formats.splits import limited
from cipbench.references.stored import shipped_posterior
from cipbench_ct.anatomy import FIELD_OF_VIEW
from cipbench_ct.fbp import Fbp
from cipbench_ct.geometry import AIR
from cipbench_ct.latents import MOST_RAYS, Abdomen
from cipbench_ct.lesion_test import LesionScores
from cipbench_ct.noise import PoissonNoise
from cipbench_ct.options import CtOptions

if TYPE_CHECKING:
    import torch

    from cipbench_ct.scanner import Scanner

REFERENCES = Path(__file__).parent / "references"
SOFT_TISSUE = (-200.0, 300.0)  # HU


class Ct(Problem):
    """A CT slice in HU, from photon counts at 2% of normal dose."""

    name = "ct"
    Options = CtOptions
    presets = {
        "smoke": {
            "size": 32,
            "pairs": 256,
            "cases": 8,
            "draws": 16,
            "reference_draws": 16,
            "certify": 0,
        },
        "cpu": {"pairs": 2000, "cases": 32, "draws": 256, "reference_draws": 256},
        "gpu": {"pairs": 10_000, "cases": 32},
    }
    method_presets = read_tuning(__file__)
    proving_ground = 2
    own_scores = (LesionScores,)
    noise = PoissonNoise()
    thread_safe = True

    def __init__(self, options: CtOptions | None = None) -> None:
        super().__init__(options)
        size, needed = self.options.size, FIELD_OF_VIEW
        self.x = Quantity((size, size), "HU", (-1100.0, 3071.0), -AIR, "gray", SOFT_TISSUE)
        self.y_shape = (self.options.views or size // 2, size)
        self._anatomy, self._scans = Abdomen(lambda: self.scanner), {}
        if self.options.scans is not None:
            from cipbench_ct.scans.dataset import load_scans

            scans = load_scans(self.options)
            self._scans, self._scans_name, needed = scans.splits, scans.name, scans.field_of_view
            self.private = "train" in scans.splits
            self.options = limited(self.options, scans.splits)
        elif np.prod(self.y_shape) <= MOST_RAYS:
            self.latents = self._anatomy
        self._field_of_view = self.options.field_of_view or needed

    @cached_property
    def scanner(self) -> Scanner:
        from cipbench_ct.scanner import Scanner

        views, size = self.y_shape
        pixel = self._field_of_view / size
        return Scanner(size, views, pixel, self.options.dose, self.options.filter)

    def simulate(self, cases: Cases) -> Pairs:
        if (slices := self._scans.get(cases.split)) is not None:
            return self.measure(slices[np.mod(cases.indices, len(slices))].astype(float), cases)
        if self._field_of_view < FIELD_OF_VIEW:
            raise InputError(f"The phantom needs a field_of_view of {FIELD_OF_VIEW:.0f} mm.")
        from cipbench_ct.phantom import Phantom

        z = self._anatomy.sample_each(cases.rngs)
        x, lesions = Phantom(self.scanner.size, self.scanner.pixel).draw(z, cases.rngs)
        return replace(self.measure(x, cases, z), annotations=lesions)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.scanner.expected_counts(x)

    def features(self, y: torch.Tensor) -> torch.Tensor:
        """The FBP, and the same in a soft-tissue window."""
        import torch

        fbp = self.scanner.fbp(y)
        return torch.stack([fbp, fbp.clamp(*SOFT_TISSUE)], 1)

    def reference(self, y: np.ndarray) -> Posterior | None:
        return shipped_posterior(self, REFERENCES, y)

    def offers(self) -> frozenset[str]:
        shipped = self.latents and (self.y_shape, self._field_of_view) == ((64, 128), FIELD_OF_VIEW)
        shipped = shipped and self.options.dose == CtOptions().dose
        lacks = set() if shipped or self.certifies() else {"reference"}
        return super().offers() - lacks | {"a filtered back-projection"}

    def recorded_options(self) -> dict[str, Any]:
        """A path can name a patient, so a digest of the slices stands for it."""
        return super().recorded_options() | ({"scans": self._scans_name} if self._scans else {})

    def options_without_data(self) -> dict[str, Any]:
        return self.recorded_options() | {"scans": None, "field_of_view": self._field_of_view}


@hookimpl
def cipbench_problems() -> list[type[Problem]]:
    return [Ct]


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Fbp]
