"""Training the reranker: a softmax over each query's candidates."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rayrec.reranking.scorer import Scorer

QUERIES_PER_STEP, EPOCHS = 128, 10
MIN_STEPS = 40  # with many more, it learns a small log's few examples by heart


class TrainingExamples(NamedTuple):
    features: Tensor  # [Q, C, computed], in float16
    is_listed: Tensor  # [Q, C]
    clicked: Tensor  # [Q, C], true for each target

    def joined(self, other: "TrainingExamples") -> "TrainingExamples":
        return TrainingExamples(*(torch.cat(pair) for pair in zip(self, other, strict=True)))


@contextmanager
def _one_thread() -> Iterator[None]:
    """Steps this small gain nothing from threads, which on a busy machine spend minutes waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def train(scorer: Scorer, examples: TrainingExamples) -> None:
    count = len(examples.clicked)
    targets_per_query = examples.clicked.count_nonzero() / count
    some = torch.randperm(count)[:4096]
    sample = examples.features[some][examples.is_listed[some]].float()[:, scorer.columns]
    scorer.mean, scorer.deviation = sample.mean(0), sample.std(0, correction=0).clamp(min=0.05)
    steps = max(EPOCHS * count // QUERIES_PER_STEP, MIN_STEPS)
    optimizer = torch.optim.AdamW(scorer.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=6e-3, total_steps=steps, pct_start=0.1)
    order = torch.cat([torch.randperm(count) for _ in range(steps * QUERIES_PER_STEP // count + 1)])
    scorer.train()
    for rows in order.split(QUERIES_PER_STEP)[:steps]:
        features, is_listed, clicked = (tensor.index_select(0, rows) for tensor in examples)
        places = is_listed.flatten().nonzero()[:, 0]
        scores = scorer(features.flatten(0, 1).index_select(0, places).float())
        logits = scores.new_full((is_listed.numel(),), -1e4).index_copy(0, places, scores)
        optimizer.zero_grad()
        F.cross_entropy(logits.view(is_listed.shape), clicked / targets_per_query).backward()
        optimizer.step()
        schedule.step()
    scorer.eval()
