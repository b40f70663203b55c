"""The base of methods that train a `Model`. Importing it does not import torch."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

from cipbench.interfaces.method import Method
from cipbench.interfaces.options import Options
from cipbench.learning.options import DEFAULTS, PLAIN_MEAN, Defaults, LearningOptions
from cipbench.support.errors import InputError
from cipbench.support.files import read_weights, write_json, write_weights
from cipbench.support.process import fastest_precision
from cipbench.support.seeds import global_seed

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    from torch import Tensor

    from cipbench.interfaces.view import TrainingData
    from cipbench.learning.model import Model
    from cipbench.learning.pipeline import Pipeline

OPTIONS = "options.json"
SMALLEST_PICTURE = 16  # rows and columns of a y that convolutions read latents from


class LearnedMethod(Method):
    """Chooses the representations, fills the null options, and trains, saves and loads a model."""

    FitOptions: ClassVar[type[Options]] = LearningOptions
    presets = {
        "smoke": {"examples": 16_000, "batch": 128, "width": 32, "learning_rate": 5e-3},
        "gpu": {"budget_scale": 8},
    }
    data_parallel = True
    defaults: ClassVar[Defaults] = {}
    """For its null fit and sampling options, over the toolkit's own."""
    format_1_defaults: ClassVar[Defaults] = {}
    """Those of them that were otherwise in fits of format 1, which did not save their options."""
    ModelOptions: ClassVar[type[LearningOptions] | None] = None
    """Set this for a method that goes on from the fit that it `builds_on`. It then starts with
    that fit's representations and weights. These are its own options and the base's together."""

    @abstractmethod
    def model_class(self) -> type[Model]:
        """Import the model here, so that listing plugins stays quick."""

    def pipeline_class(self) -> type[Pipeline]:
        from cipbench.learning.pipeline import Pipeline

        return Pipeline

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        import torch

        from cipbench.learning.training.team import Team
        from cipbench.learning.training.trainer import Trainer

        x, y, clean = torch.as_tensor(data.x), torch.zeros(len(data.x), 1), None
        first = self.base if self.ModelOptions and self.base else self
        if first.fit_options.representation == "latents":
            x = torch.as_tensor(self._latents(data), dtype=torch.float32)
        if self.model_class().conditional:
            y, fresh = torch.as_tensor(data.y), self.fit_options.fresh_noise and self.problem.noise
            known = data.y_clean if fresh else None
            clean = None if known is None else torch.as_tensor(known)
            y = self.problem.features(y) if "features" in self.problem.offers else y
        with global_seed(rng):
            self.pipeline = self._continued() if self.ModelOptions else self._new(x, y, clean)
        if self.context.ranks > 1:  # another processor could find other principal axes
            state = {name: tensor.cpu() for name, tensor in self.pipeline.state_dict().items()}
            self.pipeline.load_state_dict(Team(ranks=self.context.ranks).agreed(state))
        options = self.pipeline.options
        noise, source = self.problem.noise, torch.as_tensor(data.y) if clean is None else clean

        def measure(rows: Tensor, generator: torch.Generator) -> Tensor:
            found = source[rows.cpu()].to(rows.device)
            return noise.resample(found, generator) if noise and clean is not None else found

        self.pipeline.learn(
            self.pipeline.batches(x, y, clean),
            measure,
            Trainer(options, self.context, rng),
            self.sampling(self.SampleOptions()),  # so that the fit serves any sampling options
            has_mean=bool(self.ModelOptions),
        )
        own = dict(self.fit_options)
        chosen = {key: value for key, value in options if value != own.get(key, value)}
        self.meter.notes |= chosen | {
            **options.model_dump(include={"representation", "network", "precision"}),
            "architecture": options.described(),
        }

    def sample_batch(self, y: Tensor, draws: int, rngs: Sequence[np.random.Generator]) -> Tensor:
        return self.pipeline.sample(y, draws, rngs, self.sampling(self.sample_options))

    def most_cases(self) -> int:
        return super().most_cases() if self.pipeline.batched else 1

    def sampling(self, options: Options) -> Any:
        """Sampling options with the defaults of this fit in place of their nulls."""
        return options.model_copy(update=self._nulls(dict(options), self.pipeline.options))

    def save(self, folder: Path) -> None:
        write_json(folder / OPTIONS, self.pipeline.options.model_dump(mode="json"))
        write_weights(folder, {k: v.cpu().numpy() for k, v in self.pipeline.state_dict().items()})

    def load(self, folder: Path) -> None:
        import torch

        from cipbench.learning.format_1 import upgraded
        from cipbench.learning.representations import Representation

        state = {name: torch.from_numpy(array) for name, array in read_weights(folder).items()}
        if (folder / OPTIONS).exists():
            values = json.loads((folder / OPTIONS).read_bytes())
        else:
            state, values = upgraded(state, dict(self.fit_options), folder)
        kind = LearningOptions.model_construct(**values).kind
        former = {**PLAIN_MEAN, **self.format_1_defaults.get(kind, {})}
        values |= {key: value for key, value in former.items() if values.get(key) is None}
        options = self._resolved(values | {"precision": self.fit_options.precision})
        x, y = (
            Representation.from_arrays({k[2:]: v for k, v in state.items() if k[:2] == prefix})
            for prefix in ("x.", "y.")
        )
        with torch.random.fork_rng(devices=[]):
            self.pipeline = self.pipeline_class()(self.model_class(), options, x, y, self.context)
        self.pipeline.load_state_dict(state)

    def _latents(self, data: TrainingData) -> np.ndarray:
        if not self.model_class().conditional or self.model_class().unprojected:
            raise InputError(f"'{self.name}' works on x itself, so it cannot take the latents.")
        if "latents" not in self.problem.offers or (latents := data.latents) is None:
            raise InputError("representation=latents needs a problem whose pairs have latents.")
        return latents

    def _new(self, x: Tensor, y: Tensor, clean: Tensor | None) -> Pipeline:
        from cipbench.learning import representations as seen

        model, values, problem = self.model_class(), dict(self.fit_options), self.problem
        axes = cache(
            partial(seen.axes_of_y, problem, y, None if "features" in problem.offers else clean)
        )
        candidates = seen.Candidates(x, y if model.conditional else None, problem.private, axes)
        name, network = values["representation"], values["network"]
        name = candidates.choose(network, not model.unprojected) if name == "auto" else name
        if network == "auto":
            network = "unet" if candidates.is_field and name != "subspace" else "dense"
        options = self._resolved(values | {"representation": name, "network": network})
        if options.mean_network and not model.conditional:
            raise InputError(f"'{self.name}' does not see y, so it can have no mean_network.")
        of_x, fields, crops = (
            candidates.fitted(name, network),
            seen.as_channels(y),
            options.kind == "residual",
        )
        grid = fields.shape[2:]
        # Only a mean network reads a field into a vector. A model sees what it made of it.
        encoded = (
            name == "latents" and options.mean_network and min(grid or [0]) >= SMALLEST_PICTURE
        )
        of_y: seen.Representation
        if grid and (grid == of_x.shape[1:] or encoded):
            kind = seen.Representation
            of_y = (kind.stationary if problem.private or crops else kind.standard)(fields)
        else:
            of_y = (crops and candidates.estimate) or axes()
        pipeline = self.pipeline_class()(model, options, of_x, of_y, self.context)
        if not any(getattr(module, "masks", 0) for module in pipeline.modules()):
            pipeline.options = options.model_copy(update={"mask_layers": 0})
        return pipeline

    def _continued(self) -> Pipeline:
        from copy import deepcopy

        assert isinstance(self.base, LearnedMethod)
        base = self.base.pipeline
        options = self._resolved(dict(base.options) | dict(self.fit_options))
        x, y = deepcopy((base.x, base.y))
        pipeline = self.pipeline_class()(self.model_class(), options, x, y, self.context)
        pipeline.load_state_dict(base.state_dict(), strict=False)
        return pipeline

    def _resolved(self, values: Mapping[str, Any]) -> LearningOptions:
        """With no null, and with zero for each part that this architecture has no use for."""
        cls: Any = self.ModelOptions or self.FitOptions
        kind = (options := cls.model_construct(**values)).kind
        values = dict(options) | self._nulls(dict(options), options)
        is_field = kind in ("field", "residual")
        values["crop"] *= kind == "residual"
        values["mask_layers"] *= kind == "field"
        values["block_loss"] *= is_field
        if not is_field:
            values["spread_bands"] = min(values["spread_bands"], 1)
            values["local_scale"] &= not self.model_class().unprojected
        values["regions"] *= is_field and values["local_scale"]
        if not values["mean_network"]:
            values |= PLAIN_MEAN | {"spread_bands": 0}
        if values["precision"] == "auto":
            values["precision"] = fastest_precision(self.device)
        return cls(**{key: value for key, value in values.items() if value is not None})

    def _nulls(self, values: Mapping[str, Any], fit: LearningOptions) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        for name in (fit.kind, fit.representation):
            defaults |= {**DEFAULTS.get(name, {}), **self.defaults.get(name, {})}
        return {key: defaults[key] for key in values if values[key] is None and key in defaults}
