"""What every network here is, and the one for vectors."""

from dataclasses import replace

from torch import Tensor, nn

from cipbench.learning.networks.blocks import Blocks, Design


class Network(nn.Module):
    """A map from (z, y, style) to something shaped like z.

    `embed(y)` is apart from `forward(z, context, style)`, so that a sampler runs it once for a case
    and not once for each step. z is (batch, *z) or None, the context has a batch of 1 or the same,
    and the style is (batch, style_size) or None.
    """

    embedding: nn.Module
    head: nn.Linear | nn.Conv2d

    def embed(self, y: Tensor) -> Tensor:
        return self.embedding(y)

    def predict(self, y: Tensor) -> Tensor:
        """For a network that takes neither z nor a style."""
        return self(None, self.embed(y))

    def muon_weights(self) -> list[Tensor]:
        """The matrices and kernels that train with Muon and not with Adam. An MLP gains nothing."""
        return []


class DenseNet(Network):
    """A residual MLP. `summary` squeezes y through that many numbers, against overfitting."""

    def __init__(
        self, inputs: int, outputs: int, y_size: int, design: Design, y_depth: int, summary: int = 0
    ) -> None:
        super().__init__()
        width = design.width
        self.embedding = nn.Sequential(
            nn.Linear(y_size, width),
            Blocks(y_depth, width, replace(design, style_size=0), field=False),
            *([nn.Linear(width, summary), nn.Linear(summary, width)] if summary else []),
        )
        self.stem = nn.Linear(inputs, width) if inputs else None
        self.blocks = Blocks(design.depth, width, design, field=False)
        self.head = nn.Linear(width, outputs)

    def forward(self, z: Tensor | None, context: Tensor, style: Tensor | None = None) -> Tensor:
        h = self.stem(z) + context if self.stem else context
        return self.head(self.blocks(h, style)).float()
