"""Making torch use what Ray assigned to this process."""

import ray
import torch

from rayrec.errors import Failure


def claim_device(cpus: float, choice: str) -> torch.device:
    """`choice` is `resources.device`. A worker with no GPU assigned can still see the GPUs, and must not use them."""
    torch.set_num_threads(max(int(cpus), 1))
    if choice == "cpu" or not ray.get_gpu_ids():
        return torch.device("cpu")
    try:
        return torch.ones(1, device="cuda").mul_(2).device
    except (AssertionError, RuntimeError) as error:  # the first is torch's way to say that it was built without CUDA
        raise Failure(
            f"Ray assigned a GPU on {ray.util.get_node_ip_address()}, but torch {torch.__version__} cannot use it: "
            f"{str(error).splitlines()[0].rstrip('.')}. Mend the node's driver or torch, or set resources.device=cpu."
        ) from None


def node_name() -> str:
    """The end of the node's id. Those that Ray's local autoscaler gives out all begin alike."""
    return ray.get_runtime_context().get_node_id()[-8:]
