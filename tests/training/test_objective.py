"""The loss of a step against a plain version, which takes one history and one target at a time."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rayrec.data.batch import Batch
from rayrec.devices import CPU
from rayrec.models import MODELS
from rayrec.models.base import Network
from rayrec.testing.logs import fold_of, sessions_of
from rayrec.training.batches import BatchSource
from rayrec.training.objective import Objective
from tests.logs import small_recipe, trainer_of

RNG = np.random.default_rng(0)
FOLD = fold_of(sessions_of([RNG.integers(12, size=length) for length in [2] * 40 + [3, 4, 9] * 3]), 40, held_out=0)


@pytest.mark.parametrize("negatives", [10, 40], ids=["sampled", "full"])
@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if issubclass(model, Network)])
def test_an_epochs_loss_and_gradients_are_a_plain_references(name, negatives):
    quiet = {"pg_dsasr": {"user_dropout": 0}, "clgnn": {"contrastive": "none"}, "gesp": {"embedding": "random"}}
    trainer = trainer_of(small_recipe(name, train_negatives=negatives, **quiet.get(name, {})), FOLD)
    model, objective = trainer.model, trainer.objective
    shared, for_scorer = objective.sampler(), objective.scorer_sampler()
    objective.sampler.forward, objective.scorer_sampler.forward = lambda: shared, lambda: for_scorer
    source = BatchSource(FOLD.train, model, steps=2)  # so that there is padding of both rows and events
    source.shuffle()
    steps = [source.draw() for _ in range(2)]
    total = sum(objective(step) * sum(band.weights.sum() for band in step.bands) for step in steps)

    def cross_entropy(scores, target, drawn):
        others = [scores[item] + log_weight for item, log_weight in zip(*drawn, strict=True) if item != target]
        return torch.stack([scores[target], *others]).logsumexp(0) - scores[target]

    plain, table = 0, F.normalize(model.items.weight)
    for position in FOLD.train.targets():
        history, target = FOLD.train.before(np.array([position])), FOLD.train.events.items[position]
        batch = Batch.of(history, np.arange(history.lengths[0])[None], CPU)
        queries, refine = model(batch, batch.last)
        scores = table @ queries[0, 0]
        plain += cross_entropy(scores, target, shared)
        if refine:
            plain += cross_entropy(scores + refine(table[None, None])[0, 0], target, for_scorer)
    torch.testing.assert_close(total, plain, rtol=1e-4, atol=0)
    gradients = (torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True) for loss in (total, plain))
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=2e-3)


def test_the_sampling_correction_makes_the_sampled_loss_estimate_the_full_one():
    recipe, popularity = small_recipe("sr_gnn", scale=2.0), 1 + np.arange(400) ** 2
    trainer = trainer_of(recipe, fold_of(FOLD.train, 400, held_out=0))
    source = BatchSource(FOLD.train, trainer.model, steps=10**6)
    source.shuffle()
    step = source.draw()
    full, sampled = (
        Objective(trainer.model, recipe.train.model_copy(update={"negatives": count}), popularity)
        for count in (400, 40)
    )
    with torch.no_grad():
        partitions = [sampled.shuffle() or sampled(step).exp() for _ in range(1000)]
        # The step has one target. Without the correction, a tenth of the items would give a tenth of the sum.
        assert np.mean(partitions) == pytest.approx(full(step).exp().item(), rel=0.05)


@pytest.mark.parametrize(("name", "loss"), list(itertools.product(["sr_ian", "pg_dsasr"], ["sampled", "full"])))
def test_the_looked_up_rows_gradients_add_up_to_the_tables(name, loss):
    trainer = trainer_of(small_recipe(name, train_loss=loss, train_negatives=10), FOLD)
    step, optimizer = trainer.feed.batches.draw(), trainer.optimizer
    torch.manual_seed(0)
    plain = torch.autograd.grad(trainer.objective(step), [table.weight for table in optimizer.tables])
    torch.manual_seed(0)
    with optimizer.recording():
        found = optimizer.gradients(trainer.objective(step)).tables
    summed = [torch.zeros_like(whole).index_add_(0, *rows) for whole, rows in zip(plain, found, strict=True)]
    torch.testing.assert_close(summed, plain)
