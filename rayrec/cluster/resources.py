"""What trials and stages ask of the cluster."""

import time

from rayrec.cluster import internals
from rayrec.cluster.nodes import Demand, Node, alive_nodes, obtain, require, settled_nodes
from rayrec.config.settings import ResourceConfig

TRIALS_PER_GPU = 4
MAX_THREADS = 8  # these models gain little from more
LOOK_EVERY_S = 2


def demand_for(config: ResourceConfig, jobs: float) -> Demand:
    """What each of `jobs` trials or stages asks for, once the cluster has nodes for one. It takes GPUs if it can."""
    count, gpus = config.workers or 1, config.gpus
    if gpus is None:
        share = 1 if config.workers else 1 / TRIALS_PER_GPU
        gpus = share if obtain(Demand(config.cpus or 1, share), config.wait_s) else 0
    least = Demand(config.cpus or 1, gpus, count)
    require(least, config.wait_s)
    return least if config.cpus else share_free_cpus(least, settled_nodes(), jobs)


def share_free_cpus(least: Demand, nodes: list[Node], jobs: float) -> Demand:
    """Only CPUs that are free count, since a replica holds its own for ever. With none free, it asks for none."""
    free = [node.free_cpus for node in nodes if least.places_on(node)]
    processes = min(jobs, least.slots(nodes)) * least.count
    for cpus in range(MAX_THREADS, 1, -1):
        if sum(offer // cpus for offer in free) >= processes:
            return Demand(cpus, least.gpus, least.count)
    for share in (1, 0.5, 0.25):
        if sum(offer // share for offer in free) >= least.count:
            return Demand(share, least.gpus, least.count)
    return Demand(0, least.gpus, least.count)


class Concurrency:
    """How many trials run or wait at once.

    As many wait as can run, so an autoscaler doubles the cluster until it reports that it can add no more. Asking for
    more at once would draw more trials that cannot learn from each other.
    """

    def __init__(self, demand: Demand) -> None:
        self.demand, self.most_slots = demand, float("inf")
        self.limit, self.looked = 1, -float("inf")

    def __call__(self) -> int:
        if time.monotonic() - self.looked > LOOK_EVERY_S:
            autoscaler, slots = internals.autoscaler(), max(self.demand.slots(alive_nodes()), 1)
            is_refused = any(request.get("GPU", 0) == self.demand.gpus for request in autoscaler.infeasible)
            if not autoscaler.exists or (is_refused and not autoscaler.is_launching):
                self.most_slots = slots
            self.limit, self.looked = int(max(min(2 * slots, self.most_slots), slots)), time.monotonic()
        return self.limit
