"""What only a GPU can show, beyond each network's own contract."""

import numpy as np
import pytest
import torch

import rayrec
from rayrec.artifacts.bundle import Bundle
from rayrec.evaluation.reranker_gain import try_reranker
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.training.continuing import Fitted, continued
from rayrec.training.fitting import Fitting
from tests.data.prepared import prepare
from tests.items.shop import event_log, ids, item_table
from tests.logs import small_recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = torch.device("cuda")


def test_cuda_learns_attributes_types_and_users_and_serves_what_a_cpu_does(tmp_path):
    events = event_log().assign(user=lambda rows: rows["session"] % 97, event=lambda rows: rows.index % 2)
    events.to_csv(tmp_path / "events.csv", index=False)
    item_table().to_csv(tmp_path / "items.csv", index=False)
    shards = prepare(tmp_path / "events.csv", storage=tmp_path, items_path=tmp_path / "items.csv")
    fold, whole, recipe = shards.fold("valid"), shards.fold(None), small_recipe("sr_ian", train_mixed_precision=True)
    *_, model = fitting = Fitting(recipe, fold.catalogue, fold.train, CUDA)
    assert fitting.notes() == []  # the step was captured
    reranker = try_reranker(Bundle(recipe, fold.catalogue, model).pipeline, fold, Filter(), "mrr@20", 0).reranker
    since = fold.catalogue.last_time
    model, catalogue = continued(recipe, Fitted(model, fold.catalogue), whole.train, whole.catalogue, since, CUDA)
    if reranker:
        reranker.observe(whole.train, model)
    Bundle(recipe, catalogue, model, reranker).save(Location.of(tmp_path / "bundle"))

    def lists(device):
        loaded = rayrec.load(tmp_path / "bundle", device)
        loaded.add_items([{"id": "new", "title": "red mug no. 3", "tags": "gift", "price": 2}])
        rules = {"where": {"tags": "gift"}, "max_per": {"brand": 9}, "explain": True, "user": 5, "target": "1"}
        return [ids(loaded.recommend(["p0", "p2"], k=25, **rules)), ids(loaded.similar(["p2"], k=25))]

    on_gpu, on_cpu = lists("cuda"), lists("cpu")
    assert "new" in on_gpu[0]
    assert np.mean([len(set(one) & set(other)) for one, other in zip(on_gpu, on_cpu, strict=True)]) >= 24
