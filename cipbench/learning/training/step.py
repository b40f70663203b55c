"""One step of training: each objective's gradient, shared out over a team, and its update."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Generator, Tensor

from cipbench.learning.training.recipe import Loss, Objective
from cipbench.learning.training.state import TrainingState
from cipbench.learning.training.team import Team
from cipbench.learning.training.weights import FlatWeights

HELD_OUT_BATCHES = 16
STEPS_BEFORE_CAPTURE = 3  # in which libraries choose their kernels and make their buffers


class Step:
    """Each member draws its share from a generator seeded by the step's number and its own, so a
    resumed run repeats an unbroken one exactly.

    The shapes are fixed and the host reads nothing, so with `capture` the work is recorded once as
    a CUDA graph and then replayed in one call.
    """

    def __init__(
        self,
        objectives: Sequence[Objective],
        state: TrainingState,
        batch: int,
        seed: int,
        team: Team,
        capture: bool = False,
    ) -> None:
        self._objectives, self._state, self._batch, self._seed = objectives, state, batch, seed
        self._team, self._capture, self._taken = team, capture, 0
        self._generators = {member: Generator(state.rate.device) for member in team.members}
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self._capture and self._taken == STEPS_BEFORE_CAPTURE:
            self._graph = torch.cuda.CUDAGraph()
            for generator in self._generators.values():
                self._graph.register_generator_state(generator)
            with torch.cuda.graph(self._graph):
                self._work()
        self._reseed(self._state.step)
        (self._graph.replay if self._graph else self._work)()
        self._taken += 1
        self._state.advance()

    def held_out(self, loss: Loss) -> float:
        """Its mean over the same examples and noise each time."""

        @torch.no_grad()
        def share(member: int) -> Tensor:
            count, generator = self._team.share(self._batch, member), self._generators[member]
            return torch.stack([loss(count, generator) for _ in range(HELD_OUT_BATCHES)]).mean()

        self._reseed(-1)
        total = torch.stack(self._team.map(share, self._team.members)).sum()
        return float(self._team.add_across_ranks(total)) / self._team.size

    def _reseed(self, number: int) -> None:
        for member, generator in self._generators.items():
            generator.manual_seed(self._seed + number * self._team.size + member)

    def _work(self) -> None:
        state, team = self._state, self._team
        for objective, optimiser in zip(self._objectives, state.optimisers, strict=True):
            for _ in range(objective.repeats):
                shares = team.map(partial(self._share, objective, optimiser.weights), team.members)
                then = state.average if optimiser is state.optimisers[-1] else None
                optimiser.step([gradient for _, gradient in shares], state.rate, team, then)
                for loss, _ in shares:
                    state.losses += loss

    def _share(
        self, objective: Objective, weights: FlatWeights, member: int
    ) -> tuple[Tensor, list[Tensor]]:
        """A member's part of the batch's mean loss, and of its gradient."""
        whole = self._team.share(self._batch, member)
        parts, total = min(objective.parts, whole), list[Tensor]()
        for count in ((whole + part) // parts for part in range(parts)):
            loss = objective.loss(count, self._generators[member])
            loss = loss if count == self._batch else loss * (count / self._batch)
            new = [loss.detach(), *weights.gradient(loss)]
            total = [a.float() + b for a, b in zip(total, new, strict=True)] if total else new
        return total[0], total[1:]
