"""A softmax loss over many columns, in little memory."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LOGITS_PER_CHUNK = 4_000_000
MIN_CHUNK_ROWS = 64


class ChunkedSoftmax(torch.autograd.Function):
    """Summed cross-entropy of positive logits against shared negatives.

    Gradients are taken chunk by chunk during the forward pass, so only one chunk of logits ever exists.
    """

    @staticmethod
    def forward(ctx: Any, queries: Tensor, positives: Tensor, vectors: Tensor, bias: Tensor, hits: Tensor) -> Tensor:
        """Queries [T, d], their positive logits [T], negatives [M, d], and each target's place among them or -1."""
        device = queries.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else queries.dtype
        # Column 0 is the positive's. Its vector is zero, so it adds nothing to the products below.
        padded, bias = F.pad(vectors.to(dtype), (0, 0, 1, 0)), F.pad(bias, (1, 0)).to(dtype)
        rows = max(LOGITS_PER_CHUNK // len(padded), MIN_CHUNK_ROWS)
        chances, by_query, by_vector = [], [], vectors.new_zeros(vectors.T.shape)
        for chunk, positive, hit in zip(
            queries.to(dtype).split(rows), positives.split(rows), hits.split(rows), strict=True
        ):
            logits = F.linear(chunk, padded, bias).scatter_(1, hit[:, None] + 1, -torch.inf)
            logits[:, 0] = positive
            shares = torch.softmax(logits, dim=1, out=logits)
            chances.append(shares[:, 0].to(queries.dtype, copy=True))
            by_query.append(shares @ padded)
            if ctx.needs_input_grad[2]:
                by_vector += (chunk.T @ shares)[:, 1:]  # transposing `shares` instead would copy it
        chance = torch.cat(chances)
        ctx.save_for_backward(torch.cat(by_query).to(queries.dtype), chance - 1, by_vector.T.contiguous())
        return -chance.clamp(min=1e-30).log().sum()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * upstream[0] for gradient in ctx.saved_tensors), None, None
