"""Gives sbi standardised pairs, a convolutional embedding and our budget."""

from __future__ import annotations

import math
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sbi.inference import FMPE, NPE, NPSE
from sbi.neural_nets import posterior_flow_nn, posterior_nn, posterior_score_nn
from sbi.neural_nets.embedding_nets import CNNEmbedding
from torch import Tensor, nn

from cipbench import Method, TrainingData, global_seed
from cipbench.learning import Representation
from cipbench.support.files import read_weights, write_weights
from cipbench.support.progress import progress

TRAINERS = {"fmpe": FMPE, "npse": NPSE, "npe": NPE}
VALIDATION_SHARE = 0.05
SUMMARY = 128  # numbers that a field y is embedded in


class Silent:
    """In place of sbi's tracker, which would write logs into the working folder."""

    log_dir = None
    log_metric = log_metrics = log_params = add_figure = flush = lambda *_, **__: None


class Estimator(nn.Module):
    """sbi sees x standardised, without the values that never vary."""

    def __init__(self, method: Method, scaling: dict[str, Tensor]) -> None:
        super().__init__()
        self.problem, self.options, self.device = method.problem, method.fit_options, method.device
        self.scaling = nn.ParameterDict({k: nn.Parameter(v, False) for k, v in scaling.items()})
        self.varies = scaling["x_sd"] > 0
        shape = scaling["y_mean"].shape
        x, y = torch.zeros(2, int(self.varies.sum())), torch.zeros(2, *shape)
        self.network = self._builder(shape)(x, y)
        self.to(self.device)

    @classmethod
    def fitted(cls, method: Method, data: TrainingData, rng: np.random.Generator) -> Self:
        x, y = torch.tensor(data.x).flatten(1), _seen(method.problem, torch.tensor(data.y))
        of_x, of_y = Representation.standard(x), Representation.standard(y)
        scaling = {
            "x_mean": of_x.mean,
            "x_sd": of_x.scale,
            "y_mean": of_y.mean,
            "y_sd": torch.where(of_y.scale > 0, of_y.scale, 1),
        }
        with global_seed(rng, method.device), warnings.catch_warnings(action="ignore"):
            self = cls(method, scaling)
            self._train(of_x.encode(x)[:, self.varies], data, method)
        return self

    @classmethod
    def loaded(cls, method: Method, folder: Path) -> Self:
        state = {name: torch.from_numpy(array) for name, array in read_weights(folder).items()}
        scaling = {k.removeprefix("scaling."): v for k, v in state.items() if "scaling." in k}
        with torch.random.fork_rng(devices=[]):
            self = cls(method, scaling)
        self.load_state_dict(state)
        return self

    def save(self, folder: Path) -> None:
        write_weights(folder, {k: v.cpu().numpy() for k, v in self.state_dict().items()})

    @torch.no_grad()
    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        given = self._encode(torch.tensor(y[None], dtype=torch.float32, device=self.device))
        with global_seed(rng, self.device), warnings.catch_warnings(action="ignore"):
            posterior = self._trainer().build_posterior(self.network, self._prior())
            drawn = posterior.sample((draws,), given, show_progress_bars=False)
        x = self.scaling["x_mean"].repeat(draws, 1)
        x[:, self.varies] += self.scaling["x_sd"][self.varies] * drawn
        return self.problem.x.clipped(x.view(draws, *self.problem.x.shape)).cpu().numpy()

    def _train(self, x: Tensor, data: TrainingData, method: Method) -> None:
        options, noise = self.options, self.problem.noise
        clean = data.y_clean if options.fresh_noise and noise else None
        source = torch.tensor(data.y if clean is None else clean, device=self.device)
        generator = torch.Generator(self.device).manual_seed(int(torch.randint(2**62, ())))

        def collate(rows: list[Any]) -> list[Tensor]:
            """sbi holds each pair's row number for its y, so that noise can be drawn afresh."""
            x, numbers, masks = torch.utils.data.default_collate(rows)
            y = source[numbers.flatten(1)[:, 0].long()]
            y = noise.resample(y, generator) if noise and clean is not None else y
            return [x, self._encode(y), masks]

        trainer = self._trainer()
        numbers = torch.outer(torch.arange(len(x)), torch.ones(self.scaling["y_mean"].numel()))
        shaped = numbers.view(len(x), *self.scaling["y_mean"].shape)
        trainer.append_simulations(x, shaped, data_device="cpu")
        epochs, epoch, share = math.ceil(options.examples / len(x)), 0, 0.0
        with progress("Training") as show:
            while share < 1:
                epoch += 1
                self.network = trainer.train(
                    training_batch_size=options.batch,
                    learning_rate=options.learning_rate,
                    validation_fraction=max(VALIDATION_SHARE, 1.5 / len(x)),
                    stop_after_epochs=2**30,
                    max_num_epochs=epoch,
                    resume_training=epoch > 1,
                    force_first_round_loss=True,
                    dataloader_kwargs={"collate_fn": collate},
                )
                spent = method.meter.read()["seconds"]
                share = spent / options.seconds if options.seconds else epoch / epochs
                trainer.optimizer.param_groups[0]["lr"] = options.learning_rate * (1 - share)
                show(min(share, 1))
        method.meter.notes["epochs"] = epoch

    def _trainer(self) -> Any:
        return TRAINERS[self.options.algorithm](
            None,
            lambda *_: self.network,
            device=self.device,
            tracker=Silent(),
            show_progress_bars=False,
        )

    def _prior(self) -> torch.distributions.Distribution:
        """Only its support matters. It is unbounded, or sbi would reject nearly every field."""
        zeros = torch.zeros(int(self.varies.sum()), device=self.device)
        return torch.distributions.Independent(torch.distributions.Normal(zeros, 1), 1)

    def _builder(self, y_shape: torch.Size) -> Any:
        options, embedding = self.options, nn.Module()
        if len(y_shape) == 3 and min(y_shape[1:]) >= 16:
            embedding = CNNEmbedding(
                tuple(y_shape[1:]),
                y_shape[0],
                out_channels_per_layer=[8, 16],
                num_linear_units=2 * SUMMARY,
                output_dim=SUMMARY,
                kernel_size=3,
            )
        else:
            embedding = nn.Flatten()
        shared = {"z_score_theta": "none", "z_score_x": "none", "embedding_net": embedding}
        if options.algorithm == "npe":
            return posterior_nn(
                "nsf", hidden_features=options.width, num_transforms=options.depth, **shared
            )
        build = posterior_flow_nn if options.algorithm == "fmpe" else posterior_score_nn
        return build("mlp", hidden_features=options.width, num_layers=options.depth, **shared)

    def _encode(self, y: Tensor) -> Tensor:
        return (_seen(self.problem, y) - self.scaling["y_mean"]) / self.scaling["y_sd"]


def _seen(problem: Any, y: Tensor) -> Tensor:
    """Vectors, or fields with a channel axis."""
    y = problem.features(y) if "features" in problem.offers else y
    return y[:, None] if y.ndim == 3 else y
