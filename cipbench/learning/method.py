"""The base of methods that train a `Model`. Importing it does not import torch."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from cipbench.interfaces.method import Method
from cipbench.interfaces.options import Options
from cipbench.learning.options import DEFAULTS, Defaults, LearningOptions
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

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        import torch

        from cipbench.learning.training.team import Team
        from cipbench.learning.training.trainer import Trainer

        x, y, clean = torch.as_tensor(data.x), torch.zeros(len(data.x), 1), None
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
        self.pipeline.learn(
            self.pipeline.batches(x, y, clean),
            Trainer(options, self.context, rng),
            self.sampling(self.SampleOptions()),  # so that the fit serves any sampling options
            has_mean=bool(self.ModelOptions),
        )
        asked = dict(self.fit_options)
        chosen = {key: value for key, value in options if value != asked.get(key, value)}
        self.meter.notes |= chosen | {
            **options.model_dump(include={"representation", "network", "precision"}),
            "architecture": options.described(),
        }

    def sample_batch(self, y: Tensor, draws: int, rngs: Sequence[np.random.Generator]) -> Tensor:
        return self.pipeline.sample(y, draws, rngs, self.sampling(self.sample_options))

    def most_cases(self) -> int:
        return super().most_cases() if self.pipeline.model.batched else 1

    def sampling(self, options: Options) -> Any:
        """Sampling options with the defaults of this fit in place of their nulls."""
        return options.model_copy(update=self._nulls(dict(options), self.pipeline.options.kind))

    def save(self, folder: Path) -> None:
        write_json(folder / OPTIONS, self.pipeline.options.model_dump(mode="json"))
        write_weights(folder, {k: v.cpu().numpy() for k, v in self.pipeline.state_dict().items()})

    def load(self, folder: Path) -> None:
        import torch

        from cipbench.learning.format_1 import upgraded
        from cipbench.learning.pipeline import Pipeline
        from cipbench.learning.representations import Representation

        state = {name: torch.from_numpy(array) for name, array in read_weights(folder).items()}
        if (folder / OPTIONS).exists():
            values = json.loads((folder / OPTIONS).read_bytes())
        else:
            state, values = upgraded(state, dict(self.fit_options), folder)
            values |= self.format_1_defaults.get(LearningOptions.model_construct(**values).kind, {})
        options = self._resolved(values | {"precision": self.fit_options.precision})
        x, y = (
            Representation.from_arrays({k[2:]: v for k, v in state.items() if k[:2] == prefix})
            for prefix in ("x.", "y.")
        )
        with torch.random.fork_rng(devices=[]):
            self.pipeline = Pipeline(self.model_class(), options, x, y, self.context)
        self.pipeline.load_state_dict(state)

    def _new(self, x: Tensor, y: Tensor, clean: Tensor | None) -> Pipeline:
        from cipbench.learning.pipeline import Pipeline
        from cipbench.learning.representations import Candidates, represent_y

        model, values = self.model_class(), dict(self.fit_options)
        candidates = Candidates(x, y if model.conditional else None, self.problem.private)
        name, network = values["representation"], values["network"]
        name = candidates.choose(network) if name == "auto" else name
        if network == "auto":
            network = "unet" if candidates.is_field and name != "subspace" else "dense"
        options = self._resolved(values | {"representation": name, "network": network})
        if options.mean_network and not model.conditional:
            raise InputError(f"'{self.name}' does not see y, so it can have no mean_network.")
        of_x = candidates.fitted(name, network)
        clean = None if "features" in self.problem.offers else clean
        of_y = represent_y(self.problem, y, clean, of_x, crops=options.kind == "residual")
        pipeline = Pipeline(model, options, of_x, of_y, self.context)
        if not any(getattr(module, "masks", 0) for module in pipeline.modules()):
            pipeline.options = options.model_copy(update={"mask_layers": 0})
        return pipeline

    def _continued(self) -> Pipeline:
        from copy import deepcopy

        from cipbench.learning.pipeline import Pipeline

        assert isinstance(self.base, LearnedMethod)
        base = self.base.pipeline
        options = self._resolved(dict(base.options) | dict(self.fit_options))
        pipeline = Pipeline(self.model_class(), options, *deepcopy((base.x, base.y)), self.context)
        pipeline.load_state_dict(base.state_dict(), strict=False)
        return pipeline

    def _resolved(self, values: Mapping[str, Any]) -> LearningOptions:
        """With no null, and with zero for each part that this architecture has no use for."""
        cls: Any = self.ModelOptions or self.FitOptions
        kind = (options := cls.model_construct(**values)).kind
        values = dict(options) | self._nulls(dict(options), kind)
        is_field = kind in ("field", "residual")
        values["crop"] *= kind == "residual"
        values["mask_layers"] *= kind == "field"
        values["block_loss"] *= is_field
        values["spread_bands"] = min(values["spread_bands"], 1 + is_field) * (
            values["mean_network"] > 0
        )
        if values["precision"] == "auto":
            values["precision"] = fastest_precision(self.device)
        return cls(**{key: value for key, value in values.items() if value is not None})

    def _nulls(self, values: Mapping[str, Any], kind: str) -> dict[str, Any]:
        defaults = {**DEFAULTS[kind], **self.defaults.get(kind, {})}
        return {key: defaults[key] for key in values if values[key] is None and key in defaults}
