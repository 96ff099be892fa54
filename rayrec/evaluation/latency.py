"""How long a lone answer takes."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from rayrec.data.queries import Queries
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter

QUERIES, ROUNDS, LIST_LENGTH = 24, 6, 20


def answer_ms(pipeline: Pipeline, queries: Queries, rule: Filter) -> float:
    return answer_times_ms([pipeline], queries, rule)[0]


def answer_times_ms(pipelines: Sequence[Pipeline], queries: Queries, rule: Filter) -> list[float]:
    """Each one's mean for some of the queries on one CPU thread, as a replica ranks, without the time of HTTP.

    They take turns, and a query's quickest round counts, in CPU time, so that other work on the machine matters little.
    """
    pipelines, histories = list(map(on_cpu, pipelines)), queries.at_most(QUERIES).histories
    threads = torch.get_num_threads()

    def seconds(pipeline: Pipeline, row: int) -> float:
        began = time.thread_time()
        list(pipeline.rank(histories[row : row + 1], LIST_LENGTH, rule))
        return time.thread_time() - began

    torch.set_num_threads(1)
    try:
        rounds = [[[seconds(one, row) for row in range(len(histories))] for one in pipelines] for _ in range(ROUNDS)]
    finally:
        torch.set_num_threads(threads)
    return (1000 * np.min(rounds, axis=0).mean(1)).tolist()


def on_cpu(pipeline: Pipeline) -> Pipeline:
    if pipeline.model.device.type == "cpu":
        return pipeline
    return replace(pipeline, model=copy.deepcopy(pipeline.model.eval()).cpu())
