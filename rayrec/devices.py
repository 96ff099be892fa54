"""Where tensors live."""

import torch

CPU = torch.device("cpu")
