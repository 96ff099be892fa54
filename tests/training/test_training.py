import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from rayrec.data.catalogue import Shape
from rayrec.models import softmax
from rayrec.models.products import linear
from rayrec.models.tables import unit
from rayrec.testing.logs import fitted, fold_of, sessions_of, walks
from rayrec.training.batches import BatchSource, band_rows
from rayrec.training.fitting import Fitting
from rayrec.training.negatives import NegativeSampler
from rayrec.training.optimizers import RowAdagrad, RowAdam, RowGradients
from rayrec.training.threads import FreeCores
from rayrec.training.trainer import Diverged
from tests.logs import ranks, small_recipe
from tests.processes import environment


@pytest.mark.parametrize("name", ["sr_ian", "gru4rec"])
@given(lengths=st.lists(st.integers(1, 30), min_size=1, max_size=200).filter(lambda lengths: max(lengths) > 1))
def test_an_epoch_has_every_target_once_after_its_own_history(name, lengths):
    clicks = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])  # an item's number is its event's
    source = BatchSource(sessions_of(clicks), small_recipe(name).build(Shape(sum(lengths))), steps=16)
    source.shuffle()
    seen = Counter()
    for step in (source.draw() for _ in range(source.steps)):
        for band in step.bands:
            newest, real = band.batch.items.gather(1, band.positions.expand_as(band.targets)), band.weights > 0
            assert torch.equal((newest + 1)[real], band.targets[real])
        targets, weights = (torch.cat([band[at].flatten() for band in step.bands])[step.slots] for at in (2, 3))
        seen.update(targets[weights > 0].tolist())
    assert seen == Counter(int(item) for session in clicks for item in session[1:])


def test_bands_take_the_least_padding():
    widths = np.array([20] * 10 + [19] * 10 + [5] * 200 + [2] * 5 + [1] * 400)
    assert band_rows(widths, 4) == [slice(0, 20), slice(20, 225), slice(225, 625)]
    assert band_rows(widths, 1) == [slice(0, 625)]


def test_the_chunked_softmax_has_the_loss_and_gradients_of_cross_entropy(monkeypatch):
    monkeypatch.setattr(softmax, "CPU_LOGITS_PER_CHUNK", 1)
    torch.manual_seed(0)
    queries, vectors = torch.randn(150, 8, requires_grad=True), torch.randn(30, 8, requires_grad=True)
    targets, weights = torch.randint(30, (150,)), torch.rand(150).round(decimals=1)
    chunked = softmax.ChunkedSoftmax.apply(
        queries, (queries * vectors[targets]).sum(1), vectors, torch.zeros(30), targets, weights
    )
    plain = F.cross_entropy(queries @ vectors.T, targets, reduction="none") @ weights
    torch.testing.assert_close(chunked, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss / 3, [queries, vectors]) for loss in (chunked, plain)))


def test_the_quick_linear_layer_and_unit_vectors_have_torchs_values_and_gradients():
    torch.manual_seed(0)
    inputs, weight, bias = (torch.randn(*shape, requires_grad=True) for shape in ((500, 90), (100, 180), (100,)))
    quick, plain = unit(linear(inputs, weight[:, ::2], bias)), F.normalize(F.linear(inputs, weight[:, ::2], bias))
    upstream = torch.randn_like(plain)
    torch.testing.assert_close(quick, plain)
    torch.testing.assert_close(*(torch.autograd.grad(one, [inputs, weight, bias], upstream) for one in (quick, plain)))


def test_negatives_are_distinct_and_their_weights_undo_the_sampling():
    sampler, totals = NegativeSampler(np.arange(50) ** 5, 20), torch.zeros(50)
    torch.manual_seed(0)
    for _ in range(4000):
        items, log_weights = sampler()
        assert len(items.unique()) == 20
        totals[items] += log_weights.exp() / 4000
    torch.testing.assert_close(totals[15:], torch.ones(35), atol=0.2, rtol=0)


def test_row_adagrad_sums_a_rows_gradients_and_moves_no_other_row():
    table = torch.zeros(4, 2)
    RowAdagrad(table, lr=0.1)(RowGradients(torch.tensor([1, 1]), torch.tensor([[1.0, 8.0], [5.0, 0.0]])), 1, 1)
    expected = torch.zeros(4, 2)
    expected[1] = -0.1 * torch.tensor([6.0, 8.0]) / 50**0.5
    torch.testing.assert_close(table, expected)


def test_row_adam_is_torchs_sparse_adam():
    torch.manual_seed(0)
    theirs = torch.nn.Embedding(9, 3, sparse=True)
    ours, sparse_adam = RowAdam(theirs.weight.clone(), lr=0.1), torch.optim.SparseAdam(theirs.parameters(), lr=0.1)
    for step in range(1, 6):
        ids, rows = torch.randint(9, (7,)), torch.randn(7, 3)
        ours(RowGradients(ids, rows), 1, torch.tensor(step))
        sparse_adam.zero_grad()
        theirs(ids).backward(rows)
        sparse_adam.step()
    torch.testing.assert_close(ours.table, theirs.weight.detach())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sr_ian", {"item_dropout": 0.3, "train_negatives": 10}),
        ("pg_dsasr", {"train_table_optimizer": "sparse_adam"}),
        ("gesp", {"pretrain_epochs": 1, "train_table_optimizer": "adam"}),
    ],
    ids=str,
)
def test_a_restored_trainer_ends_with_the_same_weights(name, settings):
    fold, recipe = fold_of(sessions_of(walks(20)), items=40), small_recipe(name, **settings)
    whole = Fitting(recipe, fold.catalogue, fold.train)
    saved = [safetensors.torch.save(whole.trainer.state_dict()) for _ in whole]
    resumed = Fitting(recipe, fold.catalogue, fold.train)
    resumed.trainer.load_state_dict(safetensors.torch.load(saved[0]))
    assert len(list(resumed)) == 2
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("free", "threads"), [(0.4, 1), (1.35, 1), (2.9, 3), (16, 4)])
def test_threads_follow_the_free_cores_and_are_restored(free, threads, monkeypatch):
    readings = iter([(0, 0), (1, free)])
    monkeypatch.setattr(FreeCores, "_clocks", lambda _: next(readings))
    torch.set_num_threads(4)
    with FreeCores() as cores:
        cores.adjust_threads()
        inside = torch.get_num_threads()
    after = torch.get_num_threads()
    torch.set_num_threads(1)
    assert (inside, after) == (threads, 4)


@pytest.mark.parametrize(
    "settings",
    [
        {"train_negatives": 10},
        {"train_mixed_precision": True},
        {"train_loss": "binary", "cosine": False, "train_epochs": 8, "init_std": 0.3},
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
