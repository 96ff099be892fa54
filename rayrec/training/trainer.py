"""The training loop. It yields after each epoch, and the caller decides whether to go on."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rayrec.config.training import TrainConfig
from rayrec.devices import has_bfloat16
from rayrec.models.base import Network
from rayrec.training.batches import BatchSource
from rayrec.training.capture import CapturedStep
from rayrec.training.feeds import Feed
from rayrec.training.objective import Objective
from rayrec.training.optimizers import Gradients, Optimizer
from rayrec.training.threads import FreeCores


class Diverged(ArithmeticError):
    """The loss is no longer a number."""


class Trainer:
    """Nothing is read back from the device within an epoch."""

    def __init__(self, model: Network, feed: Feed, config: TrainConfig, seed: int) -> None:
        self.model, self.feed, self.config, self.seed = model, feed, config, seed
        self.objective = Objective(model, config, feed.popularity)
        self.optimizer = Optimizer(model, config, feed.steps)
        self.bfloat16 = config.mixed_precision and has_bfloat16(model.device)
        self.epoch = 0  # how many are finished
        self.loss_sum = torch.zeros((), device=model.device)
        self.captured: tuple[BatchSource, CapturedStep] | None = None

    def epochs(self) -> Iterator[float]:
        """Each remaining epoch's mean loss. While the caller has control, the model is ready to rank."""
        while self.epoch < self.config.epochs:
            self.begin_epoch()
            with FreeCores() as cores:
                for batches in self.feed.epoch():
                    batches.shuffle()
                    step = self._runner(batches)
                    for _ in range(batches.steps):
                        step()
                        cores.adjust_threads()
            loss, self.epoch = self.loss_sum.item() / self.feed.steps, self.epoch + 1
            if not np.isfinite(loss):
                raise Diverged(f"The loss became {loss} in epoch {self.epoch}. Try a lower train.lr.")
            self.model.eval()
            yield loss

    def finish(self) -> None:
        for _ in self.epochs():
            pass

    def begin_epoch(self) -> None:
        """An epoch's random draws follow from the seed and its number, so a restored trainer repeats them."""
        torch.manual_seed(np.random.SeedSequence([self.seed, self.epoch, self.feed.rank]).generate_state(1)[0])
        self.model.train()
        self.objective.shuffle()
        self.loss_sum.zero_()

    def step(self, batches: BatchSource) -> None:
        loss, gradients = self.gradients(batches)
        self.optimizer(self.feed.combined(gradients))
        self.loss_sum += loss

    def gradients(self, batches: BatchSource) -> tuple[Tensor, Gradients]:
        """The next batch's loss and its gradients."""
        with self.optimizer.recording():
            with torch.autocast(self.model.device.type, torch.bfloat16) if self.bfloat16 else nullcontext():
                loss = self.objective(batches.draw())
            return loss.detach(), self.optimizer.gradients(loss)

    def notes(self) -> list[str]:
        failure = self.captured and self.captured[1].failure
        return [f"Training ran without a CUDA graph, which is slower: {failure}"] if failure else []

    def state_dict(self) -> dict[str, Tensor]:
        """Between epochs, all that another trainer of the same model and data needs in order to continue."""
        return self._parts().state_dict() | {"epoch": torch.tensor(self.epoch)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._parts().load_state_dict({name: tensor for name, tensor in state.items() if name != "epoch"})
        self.epoch = int(state["epoch"])
        self.model.eval()

    def _parts(self) -> torch.nn.Module:
        return torch.nn.ModuleDict({"model": self.model, "optimizer": self.optimizer})

    def _runner(self, batches: BatchSource) -> Callable[[], None]:
        if self.model.device.type != "cuda":
            return partial(self.step, batches)
        if self.captured is None or self.captured[0] is not batches:
            self.captured = batches, CapturedStep()
        return partial(self.captured[1], partial(self.step, batches))
