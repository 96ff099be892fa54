import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from rayrec.data.catalogue import Shape
from rayrec.devices import CPU
from rayrec.models import softmax
from rayrec.training.batches import Examples
from rayrec.training.negatives import NegativeSampler
from rayrec.training.optimizers import RowAdagrad
from rayrec.training.trainer import Diverged
from tests.logs import fitted, fold_of, ranks, sessions_of, small_recipe, walks
from tests.processes import environment


@pytest.mark.parametrize("name", ["sr_ian", "gru4rec"])
@given(lengths=st.lists(st.integers(1, 30), min_size=1, max_size=200).filter(lambda lengths: max(lengths) > 1))
def test_an_epoch_has_every_target_once_after_its_own_history(name, lengths):
    clicks = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])  # an item's number is its event's
    examples = Examples(sessions_of(clicks), small_recipe(name).build(Shape(sum(lengths))), batch_size=16)
    seen = Counter()
    for group in (group for step in examples.epoch(np.random.default_rng(0)) for group in step):
        newest = group.batch.items.gather(1, group.positions.expand_as(group.targets))
        assert torch.equal((newest + 1)[group.real], group.targets[group.real])
        seen.update(group.targets[group.real].tolist())
    assert seen == Counter(int(item) for session in clicks for item in session[1:])


def test_the_chunked_softmax_has_the_loss_and_gradients_of_cross_entropy(monkeypatch):
    monkeypatch.setattr(softmax, "LOGITS_PER_CHUNK", 1)
    torch.manual_seed(0)
    queries, vectors = torch.randn(150, 8, requires_grad=True), torch.randn(30, 8, requires_grad=True)
    targets = torch.randint(30, (150,))
    chunked = softmax.ChunkedSoftmax.apply(
        queries, (queries * vectors[targets]).sum(1), vectors, torch.zeros(30), targets
    )
    plain = F.cross_entropy(queries @ vectors.T, targets, reduction="sum")
    torch.testing.assert_close(chunked, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss / 3, [queries, vectors]) for loss in (chunked, plain)))


def test_negatives_are_distinct_and_their_weights_undo_the_sampling():
    sampler, totals = NegativeSampler(np.arange(50) ** 5, 20, np.random.default_rng(0), CPU), torch.zeros(50)
    for _ in range(4000):
        items, log_weights = sampler.draw()
        assert len(items.unique()) == 20
        totals[items] += log_weights.exp() / 4000
    torch.testing.assert_close(totals[15:], torch.ones(35), atol=0.2, rtol=0)


def test_row_adagrad_moves_only_the_rows_it_is_given():
    table = torch.nn.Embedding.from_pretrained(torch.zeros(4, 2), freeze=False, sparse=True)
    (table(torch.tensor([1, 1])) * torch.tensor([3.0, 4.0])).sum().backward()
    RowAdagrad([table.weight], lr=0.1).step()
    expected = torch.zeros(4, 2)
    expected[1] = -0.1 * torch.tensor([6.0, 8.0]) / 50**0.5
    torch.testing.assert_close(table.weight.detach(), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"train_negatives": 10},
        {"train_mixed_precision": True},
        {"train_loss": "binary", "cosine": False, "train_epochs": 6},
        {"train_table_optimizer": "adam", "train_schedule": "step", "train_decay": 0.5},
        {"train_table_optimizer": "sparse_adam"},
    ],
    ids=str,
)
def test_every_loss_and_optimiser_learns(settings):
    fold = fold_of(sessions_of(walks()), items=40)
    assert np.mean(ranks(fitted(small_recipe("gru4rec", **settings), fold), fold) <= 5) > 0.9


def test_divergence_is_an_error():
    with pytest.raises(Diverged):
        fitted(
            small_recipe("fpmc", cosine=False, train_lr=1e30, train_table_lr=1e30), fold_of(sessions_of(walks()), 40)
        )


def test_a_workers_threads_do_not_spin_for_long():
    fresh = environment(GOMP_SPINCOUNT=None, OMP_DISPLAY_ENV="verbose")
    imports = "import ray.serve, ray.tune, rayrec.tune.trial"  # in a worker's order
    shown = subprocess.run([sys.executable, "-c", imports], env=fresh, capture_output=True, text=True, check=True)
    assert "GOMP_SPINCOUNT = '10000'" in shown.stderr
