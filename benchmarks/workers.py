"""SR-IAN on Yoochoose 1/64 with one worker and with two, on two logical nodes of one CPU each."""

import itertools
import logging
import time

import numpy as np
from ray.cluster_utils import Cluster

from benchmarks.common import report
from rayrec.cluster.session import environment, ray_session

METRICS = ("recall@20", "mrr@20")


class RefitEpochs(logging.Handler):
    """When each of the refit's epochs ended. It has no validation between them."""

    def __init__(self):
        super().__init__()
        self.times = []

    def emit(self, record):
        if "refit epoch" in record.getMessage():
            self.times.append(time.perf_counter())


def run(bench):
    cluster, seconds = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False}), []
    logging.getLogger("rayrec").setLevel(logging.INFO)
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1)
        with environment({"RAY_ADDRESS": cluster.address}), ray_session():
            for workers in (None, 2):
                logging.getLogger("rayrec").handlers = [epochs := RefitEpochs()]
                settings = {"resources.workers": workers, "rerank.enabled": False, "name": f"workers-{time.time_ns()}"}
                test = bench.fit("yoochoose_100k" if bench.quick else "yoochoose1_64", "sr_ian", settings).summary[
                    "test"
                ]
                seconds.append(float(np.median([end - start for start, end in itertools.pairwise(epochs.times)])))
                figures = {metric: f"{100 * test[metric]:.2f}±{100 * test['margin'][metric]:.2f}" for metric in METRICS}
                report(workers=workers or 1, epoch_s=seconds[-1], speed_up=seconds[0] / seconds[-1], **figures)
    finally:
        cluster.shutdown()
