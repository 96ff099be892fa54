"""What a trial asks of the cluster."""

from dataclasses import dataclass

import ray

from rayrec.config.settings import ResourceConfig
from rayrec.errors import InputError

TRIALS_PER_GPU = 4
MAX_THREADS = 8  # these models gain little from more
MAX_NODES = 32  # of one kind, since an autoscaler's limit may be none


@dataclass(frozen=True)
class NodeKind:
    cpus: float
    gpus: float
    count: int


@dataclass(frozen=True)
class Plan:
    cpus: float
    gpus: float
    concurrency: int
    alone_cpus: float  # for a stage that has the cluster to itself
    device: str

    @classmethod
    def for_nodes(cls, nodes: list[NodeKind], config: ResourceConfig, trials: float) -> "Plan":
        gpus = config.gpus if config.gpus is not None else any(node.gpus for node in nodes) / TRIALS_PER_GPU
        fitting = [node for node in nodes if node.gpus >= gpus and node.cpus >= (config.cpus or 1)]
        if not fitting:
            offers = "; ".join(sorted({f"{node.cpus:g} CPUs and {node.gpus:g} GPUs" for node in nodes}))
            raise InputError(
                f"No node has the {config.cpus or 1:g} CPUs and {gpus:g} GPUs of a trial. Nodes offer: {offers}."
            )
        widest = min(min(node.cpus for node in fitting), MAX_THREADS)
        at_once = min(trials, sum(node.count * (node.gpus // gpus if gpus else node.cpus) for node in fitting))
        cpus = config.cpus or max(min(sum(node.count * node.cpus for node in fitting) // at_once, widest // 1), 1)
        slots = sum(node.count * min(node.cpus // cpus, node.gpus // gpus if gpus else node.cpus) for node in fitting)
        return cls(cpus, gpus, int(slots), max(widest // 1, cpus), config.device)


def cluster_nodes() -> list[NodeKind]:
    """The nodes that an autoscaler may add, or else those that are there."""
    scalable = ray._private.state.state.get_cluster_config()
    if scalable and scalable.node_group_configs:
        groups = [(group.resources, group.max_count) for group in scalable.node_group_configs]
    else:
        groups = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    counted = [(offer, MAX_NODES if count < 0 else min(count, MAX_NODES)) for offer, count in groups if count]
    return [NodeKind(offer.get("CPU", 0), offer.get("GPU", 0), count) for offer, count in counted]
