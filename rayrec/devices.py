"""Where tensors live."""

import warnings

import numpy as np
import torch

CPU = torch.device("cpu")


def on_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A tensor that is only to be read. On a CPU it shares the array's memory, which may be Ray's object store."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the array is not writable
        return torch.as_tensor(array, device=device)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
