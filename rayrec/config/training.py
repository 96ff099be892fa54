"""Settings of the training loop. The defaults are the fast recipe; `preset=paper` replaces them."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from rayrec.config.base import Config, Share


class TrainConfig(Config):
    epochs: PositiveInt = 5
    """Passes over the training examples."""
    patience: PositiveInt | None = None
    """Stop after this many epochs without a better validation score."""
    batch_size: PositiveInt = 1024
    """Targets per step. A small log uses fewer, so that an epoch still has 64 steps."""
    loss: Literal["sampled", "full", "binary"] = "sampled"
    """Softmax over sampled or all items, or binary cross-entropy with one negative."""
    negatives: PositiveInt = 2048
    """Negatives shared by a batch. A catalogue no larger than this gets the full softmax."""
    lr: PositiveFloat = 3e-3
    """Adam's learning rate."""
    table_optimizer: Literal["adagrad", "adam", "sparse_adam"] = "adagrad"
    """For the item and user tables: row-wise Adagrad at `table_lr`, or Adam at `lr`."""
    table_lr: PositiveFloat = 0.05
    """Row-wise Adagrad's learning rate."""
    l2: NonNegativeFloat = 0.0
    """L2 penalty on the weights that Adam trains."""
    schedule: Literal["linear", "step"] = "linear"
    """A short warm-up and linear decay to zero, or a factor `decay` every `decay_epochs`."""
    decay: Share = 1.0
    """The step schedule's factor."""
    decay_epochs: PositiveInt = 1
    """The step schedule's period."""
    mixed_precision: bool = True
    """Train in bfloat16 where the GPU or CPU has it. Ranking is always in float32."""
