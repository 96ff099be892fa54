"""The cluster's nodes, and getting more.

Ray tells no driver which nodes could come. It learns by asking, and seeing what the autoscaler makes of that.
"""

import logging
import time
from dataclasses import dataclass

import ray

from rayrec.cluster import internals
from rayrec.errors import Failure, InputError

logger = logging.getLogger(__name__)
ANSWER_WITHIN_S = 12  # an autoscaler looks at the demand every 5 s
RELAUNCH_WITHIN_S = 120  # after a launch that failed
SAY_AFTER_S, SAY_EVERY_S = 10, 60


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    free_cpus: float
    id: str = ""


@dataclass(frozen=True)
class Demand:
    """What each of `count` processes needs."""

    cpus: float
    gpus: float
    count: int = 1

    def __str__(self) -> str:
        return f"{self.count} × " * (self.count > 1) + f"{self.cpus:g} CPUs and {self.gpus:g} GPUs"

    @property
    def bundle(self) -> dict[str, float]:
        return {name: amount for name, amount in (("CPU", self.cpus), ("GPU", self.gpus)) if amount}

    def places_on(self, node: Node) -> int:
        """How many of the processes the node could hold, were it idle."""
        shares = [offer / need for offer, need in ((node.cpus, self.cpus), (node.gpus, self.gpus)) if need]
        return int(min(shares, default=self.count) + 1e-9)

    def slots(self, nodes: list[Node]) -> int:
        """How many times the nodes could meet the whole demand at once."""
        return sum(map(self.places_on, nodes)) // self.count


class Wait:
    """A wait that says what it is for, and fails after `limit_s`."""

    def __init__(self, what: str, limit_s: float, say_after_s: float = SAY_AFTER_S) -> None:
        self.what, self.limit_s, self.began, self.say_at = what, limit_s, time.monotonic(), say_after_s

    def check(self) -> None:
        waited = time.monotonic() - self.began
        if waited > self.limit_s:
            raise Failure(f"Waited {waited:.0f} s for {self.what}. See `ray status`, or raise resources.wait_s.")
        if waited >= self.say_at:
            logger.info("Waiting for %s (%.0f s so far).", self.what, waited)
            self.say_at += SAY_EVERY_S


def alive_nodes() -> list[Node]:
    free = internals.free_resources()
    return [
        Node(totals.get("CPU", 0), totals.get("GPU", 0), free.get(name, {}).get("CPU", 0), name)
        for name, totals in ((node["NodeID"], node["Resources"]) for node in ray.nodes() if node["Alive"])
    ]


def settled_nodes() -> list[Node]:
    """The same, after a moment for the CPUs of tasks that have just ended to show as free."""
    deadline = time.monotonic() + 2
    while any(node.free_cpus < node.cpus for node in alive_nodes()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive_nodes()


def is_reserved(demand: Demand) -> bool:
    """Whether some placement group holds what the demand asks for."""
    groups = [group for group in ray.util.placement_group_table().values() if group["state"] == "CREATED"]
    return any(list(group["bundles"].values()) == [demand.bundle] * demand.count for group in groups)


def obtain(demand: Demand, limit_s: float) -> bool:
    """Whether the cluster has nodes for the demand, after waiting for any that its autoscaler will add."""
    if demand.slots(alive_nodes()):
        return True
    if not internals.autoscaler().exists:
        return False
    request = ray.util.placement_group([demand.bundle] * demand.count)
    wait, deadline = Wait(f"nodes with {demand}", limit_s, say_after_s=0), time.monotonic() + ANSWER_WITHIN_S
    try:
        while not demand.slots(alive_nodes()):
            autoscaler = internals.autoscaler()
            if demand.bundle in autoscaler.infeasible or time.monotonic() > deadline:
                return False
            if autoscaler.is_launching:
                deadline = time.monotonic() + RELAUNCH_WITHIN_S
                wait.check()
            time.sleep(0.25)
        return True
    finally:
        ray.util.remove_placement_group(request)


def require(demand: Demand, limit_s: float) -> None:
    if not obtain(demand, limit_s):
        offers = "; ".join(sorted({str(Demand(node.cpus, node.gpus)) for node in alive_nodes()}))
        raise InputError(f"The cluster has no room for {demand}, and cannot add any. Its nodes offer: {offers}.")
