"""Adam for the network, and updates that touch only a step's rows for the large tables."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from rayrec.config.training import TrainConfig

WARM_UP_STEPS = 100


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with one accumulator per row."""

    def __init__(self, tables: Iterable[Tensor], lr: float) -> None:
        super().__init__(tables, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                rows, gradients = _touched_rows(table.grad)
                state = self.state[table]
                if not state:
                    state["squares"] = table.new_zeros(len(table))
                squares = state["squares"].index_add_(0, rows, torch.linalg.vector_norm(gradients, dim=1).square_())
                steps = group["lr"] * torch.rsqrt(squares[rows] / table.shape[1] + 1e-16)
                table.index_add_(0, rows, gradients.mul_(-steps[:, None]))


def _touched_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    if not gradient.is_sparse:
        return torch.arange(len(gradient), device=gradient.device), gradient
    gradient = gradient.coalesce()
    return gradient.indices()[0], gradient.values()


class Optimizer:
    """A model's optimisers and their shared schedule, as one."""

    def __init__(self, model: nn.Module, config: TrainConfig, steps_per_epoch: int) -> None:
        sparse = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Embedding) and layer.sparse}
        learned = [weight for weight in model.parameters() if weight.requires_grad]
        self.kind = config.table_optimizer
        self.tables = [weight for weight in learned if id(weight) in sparse]
        dense = learned if self.kind == "adam" else [weight for weight in learned if id(weight) not in sparse]
        self.parts: list[torch.optim.Optimizer] = []
        if dense:
            self.parts.append(torch.optim.Adam(dense, config.lr, weight_decay=config.l2, fused=True))
        if self.tables and self.kind == "adagrad":
            self.parts.append(RowAdagrad(self.tables, config.table_lr))
        if self.tables and self.kind == "sparse_adam":
            self.parts.append(torch.optim.SparseAdam(self.tables, config.lr))
        self.schedules = [
            torch.optim.lr_scheduler.LambdaLR(part, _schedule(config, steps_per_epoch)) for part in self.parts
        ]

    def step(self) -> None:
        for table in self.tables:
            assert table.grad is not None
            if self.kind == "adam":
                table.grad = table.grad.to_dense()
            elif self.kind == "sparse_adam" and not table.grad.is_sparse:
                table.grad = table.grad.to_sparse(1)
        for part, schedule in zip(self.parts, self.schedules, strict=True):
            part.step()
            part.zero_grad()
            schedule.step()


def _schedule(config: TrainConfig, steps_per_epoch: int) -> Callable[[int], float]:
    if config.schedule == "step":
        return lambda step: config.decay ** (step // (steps_per_epoch * config.decay_epochs))
    total = steps_per_epoch * config.epochs
    warm_up = min(WARM_UP_STEPS, total // 10 + 1)
    return lambda step: min((step + 1) / warm_up, 1 - step / total)
