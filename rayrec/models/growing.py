"""Making room for more items in a fitted model's weights."""

import torch
from torch import Tensor, nn


def with_more_items(module: nn.Module, count: int) -> dict[str, Tensor]:
    """A `state_dict` with more rows in each tensor that a part lists in its `per_item`.

    That maps a tensor's name to the value of its new rows, or to None if they repeat its last row.
    """
    state = module.state_dict()
    for prefix, part in module.named_modules():
        for own_name, value in getattr(part, "per_item", {}).items():
            rows = state[name := f"{prefix}.{own_name}".lstrip(".")]
            new = rows[-1:] if value is None else rows.new_full((1, *rows.shape[1:]), value)
            state[name] = torch.cat([rows, new.expand(count, *rows.shape[1:])])
    return state
