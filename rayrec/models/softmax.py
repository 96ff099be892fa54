"""A softmax loss over many columns, in little memory."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rayrec.models.products import linear

CPU_LOGITS_PER_CHUNK, GPU_LOGITS_PER_CHUNK = 4_000_000, 128_000_000
MIN_CHUNK_ROWS = 64


class ChunkedSoftmax(torch.autograd.Function):
    """The weighted sum of the cross-entropies of positive logits against shared negatives.

    Gradients are taken chunk by chunk during the forward pass, so only one chunk of logits ever exists.
    """

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, positives: Tensor, vectors: Tensor, bias: Tensor, hits: Tensor, weights: Tensor
    ) -> Tensor:
        """Queries [T, d] with their positive logits and weights [T], and negatives [M, d] with their bias [M].

        `hits` [T] has each target's place among the negatives, or -1.
        """
        device = queries.device.type
        dtype = torch.bfloat16 if device != "meta" and torch.is_autocast_enabled(device) else queries.dtype
        # Column 0 is the positive's. Its vector is zero, so it adds nothing to the products below.
        padded, bias = F.pad(vectors.to(dtype), (0, 0, 1, 0)), F.pad(bias, (1, 0)).to(dtype)
        rows = max((CPU_LOGITS_PER_CHUNK if queries.is_cpu else GPU_LOGITS_PER_CHUNK) // len(padded), MIN_CHUNK_ROWS)
        probabilities, by_query, by_vector = [], [], vectors.new_zeros(vectors.T.shape)
        weighted = (queries * weights[:, None]).to(dtype)
        for chunk, weighted_chunk, positive, hit in zip(
            *(tensor.split(rows) for tensor in (queries.to(dtype), weighted, positives, hits)), strict=True
        ):
            logits = linear(chunk, padded, bias).scatter_(1, hit[:, None] + 1, -torch.inf)
            logits[:, 0] = positive
            shares = torch.softmax(logits, dim=1, out=logits)
            probabilities.append(shares[:, 0].to(queries.dtype, copy=True))
            by_query.append(linear(shares, padded.T))
            if ctx.needs_input_grad[2]:
                by_vector += linear(weighted_chunk.T, shares.T)[:, 1:]  # transposing `shares` instead would copy it
        probability = torch.cat(probabilities)
        ctx.save_for_backward(
            torch.cat(by_query) * weights[:, None], (probability - 1) * weights, by_vector.T.contiguous()
        )
        return -(probability.clamp(min=1e-30).log() * weights).sum()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * upstream[0] for gradient in ctx.saved_tensors), None, None, None
