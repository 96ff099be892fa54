"""Adam for the network, and updates that touch only a step's rows for the large tables.

All state is in tensors on the device, the step number and learning rates too, so that a step can be captured.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rayrec.config.training import TrainConfig
from rayrec.models.tables import Table

WARM_UP_STEPS = 100
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class RowGradients(NamedTuple):
    """A table's gradient as rows [N, d] for ids [N], which may repeat."""

    ids: Tensor
    rows: Tensor


class Gradients(NamedTuple):
    dense: list[Tensor]
    tables: list[RowGradients]


class RowOptimizer(nn.Module):
    """Updates only the rows of a table that have a gradient."""

    places: Tensor

    def __init__(self, table: Tensor, lr: float) -> None:
        super().__init__()
        self.table, self.lr = table.detach(), lr
        self.register_buffer("places", table.new_zeros(len(table), dtype=torch.int64), persistent=False)

    def merged(self, gradients: RowGradients) -> tuple[Tensor, Tensor]:
        """Each id's summed gradient at one of its places and zeros at the others, and which places those are."""
        own = torch.arange(len(gradients.ids), device=self.table.device)
        chosen = self.places.scatter_(0, gradients.ids, own)[gradients.ids]
        return torch.zeros_like(gradients.rows).index_add_(0, chosen, gradients.rows), chosen == own


class RowAdagrad(RowOptimizer):
    """Adagrad with one accumulator per row."""

    squares: Tensor

    def __init__(self, table: Tensor, lr: float) -> None:
        super().__init__(table, lr)
        self.register_buffer("squares", table.new_zeros(len(table)))

    def forward(self, gradients: RowGradients, factor: Tensor, step: Tensor) -> None:
        ids, (rows, _) = gradients.ids, self.merged(gradients)
        self.squares.index_add_(0, ids, torch.linalg.vector_norm(rows, dim=1).square_())
        sizes = torch.rsqrt(self.squares[ids] / rows.shape[1] + 1e-16) * (-self.lr * factor)
        self.table.index_add_(0, ids, rows.mul_(sizes[:, None]))


class RowAdam(RowOptimizer):
    """What torch's SparseAdam computes."""

    means: Tensor
    squares: Tensor

    def __init__(self, table: Tensor, lr: float) -> None:
        super().__init__(table, lr)
        self.register_buffer("means", torch.zeros_like(table))
        self.register_buffer("squares", torch.zeros_like(table))

    def forward(self, gradients: RowGradients, factor: Tensor, step: Tensor) -> None:
        ids, (rows, is_chosen) = gradients.ids, self.merged(gradients)
        once = is_chosen[:, None].float()
        self.means.index_add_(0, ids, (rows - self.means[ids]) * (once * (1 - BETA_1)))
        self.squares.index_add_(0, ids, (rows * rows - self.squares[ids]) * (once * (1 - BETA_2)))
        size = -self.lr * factor * (1 - BETA_2**step).sqrt() / (1 - BETA_1**step)
        self.table.index_add_(0, ids, self.means[ids] / (self.squares[ids].sqrt() + EPSILON) * (once * size))


class Optimizer(nn.Module):
    """A model's optimisers and their shared schedule, as one. Its `state_dict` is all that it needs to continue."""

    step: Tensor
    adam_steps: Tensor
    means: Tensor
    squares: Tensor

    def __init__(self, model: nn.Module, config: TrainConfig, steps_per_epoch: int) -> None:
        super().__init__()
        self.config, self.steps_per_epoch = config, steps_per_epoch
        tables = [layer for layer in model.modules() if isinstance(layer, Table) and layer.weight.requires_grad]
        self.tables = [] if config.table_optimizer == "adam" else tables
        self.by_row = nn.ModuleList(
            RowAdagrad(table.weight, config.table_lr)
            if config.table_optimizer == "adagrad"
            else RowAdam(table.weight, config.lr)
            for table in self.tables
        )
        learned = (weight for weight in model.parameters() if weight.requires_grad)
        self.dense: list[Tensor] = [
            weight for weight in learned if not any(weight is table.weight for table in self.tables)
        ]
        self.sizes, device = [weight.numel() for weight in self.dense], next(model.parameters()).device
        self.register_buffer("step", torch.zeros((), dtype=torch.int64, device=device))
        self.register_buffer("adam_steps", torch.zeros(len(self.dense), device=device))
        self.register_buffer("means", torch.zeros(sum(self.sizes), device=device))
        self.register_buffer("squares", torch.zeros(sum(self.sizes), device=device))
        self.moments = [self._by_weight(flat) for flat in (self.means, self.squares)]

    @contextmanager
    def recording(self) -> Iterator[None]:
        """The tables note their lookups inside this block, which must hold a forward pass and `gradients`."""
        for table in self.tables:
            table.lookups = []
        try:
            yield
        finally:
            for table in self.tables:
                table.lookups = None

    def gradients(self, loss: Tensor) -> Gradients:
        looked_up = [rows for table in self.tables for _, rows in table.lookups or ()]
        inputs = [*self.dense, *(table.weight for table in self.tables), *looked_up]
        found = dict(zip(inputs, torch.autograd.grad(loss, inputs, allow_unused=True), strict=True))

        def of_table(table: Table) -> RowGradients:
            parts = [(ids.flatten(), found[rows]) for ids, rows in table.lookups or ()]
            if found[table.weight] is not None:  # the full softmax reads every row
                parts.append((torch.arange(len(table.weight), device=loss.device), found[table.weight]))
            ids, rows = zip(*((ids, rows.flatten(0, -2)) for ids, rows in parts if rows is not None), strict=True)
            return RowGradients(torch.cat(ids), torch.cat(rows))

        # The fused kernel reads a gradient as if it had its weight's layout.
        dense = [torch.zeros_like(w) if found[w] is None else found[w].contiguous() for w in self.dense]
        return Gradients(dense, [of_table(table) for table in self.tables])

    @torch.no_grad()
    def forward(self, gradients: Gradients) -> None:
        """Take one step."""
        factor = self._schedule()
        self.step += 1
        for optimizer, rows in zip(self.by_row, gradients.tables, strict=True):
            optimizer(rows, factor, self.step)
        adam(
            self.dense, gradients.dense, self.moments[0], self.moments[1], [], list(self.adam_steps), fused=True,
            lr=self.config.lr * factor, weight_decay=self.config.l2, beta1=BETA_1, beta2=BETA_2, eps=EPSILON,
            amsgrad=False, maximize=False,
        )  # fmt: skip

    def _schedule(self) -> Tensor:
        """The factor on the learning rates at this step."""
        config = self.config
        if config.schedule == "step":
            return config.decay ** (self.step // (self.steps_per_epoch * config.decay_epochs)).float()
        total = self.steps_per_epoch * config.epochs
        warm_up = min(WARM_UP_STEPS, total // 10 + 1)
        return torch.minimum((self.step + 1) / warm_up, 1 - self.step / total).clamp(min=0)

    def _by_weight(self, flat: Tensor) -> list[Tensor]:
        return [part.view_as(weight) for part, weight in zip(flat.split(self.sizes), self.dense, strict=True)]
