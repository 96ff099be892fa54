"""Submit the headline command to a head with two GPU workers, and remove one worker while it runs.

A program of its own, because a process can only drive one cluster. Its last line lists the workers.
"""

import json
import os
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.processes import free_port, ray_job, wait_for


def nodes_with_a_finished_trial():
    return {json.loads(file.read_text())["node"] for file in Path(os.environ["RAYREC_STORAGE"]).glob("*/trials/*.json")}


port = free_port()
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "dashboard_port": port})
try:
    workers = [cluster.add_node(num_cpus=1, num_gpus=1) for _ in range(2)]
    dashboard = f"http://127.0.0.1:{port}"
    headline = ["python", "-m", "rayrec.tune", "sr_ian", "search.trials=8", "train.epochs=2", "resources.device=cpu"]
    ray_job(dashboard, "submit", "--submission-id=search", "--no-wait", "--", *headline)
    wait_for(lambda: len(nodes_with_a_finished_trial()) == 2, seconds=400)
    cluster.remove_node(workers[1], allow_graceful=False)
    print(ray_job(dashboard, "logs", "--follow", "search"))
    print(json.dumps([worker.node_id[:8] for worker in workers]))
finally:
    cluster.shutdown()
