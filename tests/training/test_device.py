"""Training and ranking stay on the device.

Torch's meta device has shapes and no values, so a read by the host fails there, as does a shape that depends on data.
"""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rayrec.models import MODELS
from rayrec.models.base import Network
from rayrec.retrieval.exact import ExactRetriever
from rayrec.retrieval.filters import Filter
from rayrec.testing.logs import fold_of, sessions_of, walks
from tests.logs import small_recipe, trainer_of

META = torch.device("meta")
FOLD = fold_of(sessions_of(walks(300)), items=40)
NETWORKS = [name for name, model in MODELS.items() if issubclass(model, Network)]
OTHER_RECIPES = [
    ("flida", {"train_loss": "binary", "train_table_optimizer": "adam", "train_schedule": "step", "layers": 2}),
    ("pg_dsasr", {"train_loss": "full", "train_table_optimizer": "sparse_adam", "layers": 2}),
    ("clgnn", {"contrastive": "learned", "cosine": False}),
]


class Trace(TorchDispatchMode):
    """Every operator with its tensors' shapes and its other arguments: all that a CUDA graph would fix."""

    def __init__(self):
        super().__init__()
        self.calls, self.on_host = [], []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.calls.append((operator, tree_map_only(torch.Tensor, lambda one: one.shape, (arguments, keywords))))
        tensors = [one for one in tree_leaves((arguments, keywords)) if isinstance(one, torch.Tensor)]
        self.on_host += [operator for tensor in tensors if not tensor.is_meta]
        if operator is torch.ops.aten._fused_adam_.tensor_lr:  # made for capturing, but it has no meta kernel
            return None
        return operator(*arguments, **keywords or {})


def traced_steps(trainer, count):
    traces = [Trace() for _ in range(count)]
    for trace in traces:
        with trace:
            trainer.step(trainer.feed.batches)
    return traces


@pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in NETWORKS] + OTHER_RECIPES, ids=str)
def test_a_step_reads_nothing_back_takes_nothing_from_the_host_and_never_changes(name, settings):
    recipe = small_recipe(name, item_dropout=0.3, max_length=3, **{"train_negatives": 10} | settings)
    first, second = traced_steps(trainer_of(recipe, FOLD, META), 2)
    assert first.on_host == []
    assert first.calls == second.calls


@pytest.mark.parametrize("name", NETWORKS)
def test_an_epoch_on_a_cpu_has_at_most_four_shapes(name):
    clicks = [np.arange(length) for length in np.random.default_rng(0).geometric(0.2, 20_000).clip(2, 40)]
    source = trainer_of(small_recipe(name, max_length=20), fold_of(sessions_of(clicks), 40)).feed.batches
    shapes = {band.batch.items.shape for _ in range(source.steps) for band in source.draw().bands}
    assert 1 < len(shapes) <= 4


@pytest.mark.parametrize("name", NETWORKS)
def test_only_the_best_candidates_leave_the_device(name):
    model, histories = trainer_of(small_recipe(name), FOLD, META).model.eval(), FOLD.held_out.histories[:3]
    retrieval = ExactRetriever(model, FOLD.catalogue.popularity)(histories)
    filters = [Filter(exclude_seen=True), Filter(exclude=np.array([1])), Filter(candidates=np.array([2, 3]))]
    retrieval.apply(histories, filters, unavailable=np.array([4]))
    items, scores = retrieval.best(5)
    results = [items, scores, retrieval.scores_of(np.ones((3, 5), dtype=int))]
    results += [retrieval.rescore(items)] if retrieval.rescore else []
    assert {(result.device, result.shape) for result in results} == {(META, (3, 5))}


def test_the_meta_device_does_refuse_a_read_and_a_shape_that_depends_on_data():
    for read in (torch.Tensor.item, torch.Tensor.unique, torch.nonzero):
        with pytest.raises((RuntimeError, NotImplementedError)):
            read(torch.ones(1, device=META))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("reads_back", [False, True])
def test_a_step_is_captured_or_else_runs_as_it_is_and_says_so(reads_back):
    trainer = trainer_of(small_recipe("sr_ian"), FOLD, torch.device("cuda"))
    if reads_back:
        trainer.model.extra_loss = lambda items: 0 * items.sum().item()
    first, *_, last = trainer.epochs()
    assert last < first / 2
    assert bool(trainer.notes()) == reads_back
