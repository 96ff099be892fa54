import numpy as np
import pytest
import torch

import rayrec
from rayrec.artifacts.bundle import Bundle
from rayrec.devices import CPU
from rayrec.errors import InputError
from rayrec.evaluation.metrics import gains, margin
from rayrec.models import MODELS
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.testing.logs import fitted, histories_of
from rayrec.training.continuing import Fitted, continued
from tests.items.shop import event_log, ids, item_table, kind_of
from tests.logs import ranks, small_recipe

MUGS = ["p0", "p2", "p3"]


def test_items_with_no_events_are_recommended_and_understood(model):
    assert {"p20", "p21"} <= set(ids(model.recommend(MUGS, k=25)))
    answer = model.recommend(["p42"])
    assert not answer.fallback
    assert [kind_of(item) for item in ids(answer)].count(1) >= 8


def test_an_added_item_is_recommended_at_once_and_can_be_changed(model):
    before = ids(model.recommend(MUGS, k=25))
    model.add_items([{"id": "new", "title": "red mug no. 3", "tags": ["gift"], "price": 2, "colour": "red"}])
    after = ids(model.recommend(MUGS, k=26))
    assert "new" in after
    assert set(before[:20]) <= set(after)
    assert ids(model.recommend(["p30"], where={"colour": "red"})) == ["new"]
    model.add_items([{"id": "new", "Title": "red kite no. 3", "price": 45}])
    assert "new" not in ids(model.recommend(MUGS, k=20))
    assert [kind_of(item) for item in ids(model.recommend(["new"], exclude_seen=True))].count(8) >= 8
    model.add_items([{"id": "new", "In stock": False}, {"id": "p1", "available": float("nan")}])
    assert model.unavailable == ["new"]


@pytest.mark.parametrize(
    "items", [[{"title": "x"}], [{"id": "x", "price": "cheap"}], [{"id": "x", "a": {}}], {"id": "x"}]
)
def test_a_refused_item_changes_nothing(model, items):
    with pytest.raises(InputError):
        model.add_items(items if isinstance(items, dict) else [{"id": "fine"}, *items])
    assert model.recommend(["fine", "x"]).unknown_items == ["fine", "x"]


@pytest.mark.parametrize("name", MODELS)
def test_every_model_takes_attributes_and_new_items(name, fold, tmp_path):
    recipe = small_recipe(name, train_epochs=1)
    model = recipe.build(fold.catalogue.shape)
    model.describe(fold.catalogue)
    model.observe(fold.train)
    Bundle(recipe, fold.catalogue, model.eval()).save(Location.of(tmp_path))
    loaded = rayrec.load(tmp_path)
    loaded.add_items([{"id": "twin", "title": "blue mug"}, {"id": "other twin", "title": "blue mug"}])
    one, other = loaded.recommend(["p0", "twin"], candidates=["twin", "other twin"]).items
    assert one.score == pytest.approx(other.score, abs=1e-4)


def test_by_ids_alone_an_item_with_no_events_comes_last_and_is_no_history(fold, tmp_path):
    model = fitted(recipe := small_recipe("sasrec", attributes=False, train_epochs=1), fold)
    Bundle(recipe, fold.catalogue, model).save(Location.of(tmp_path))
    loaded = rayrec.load(tmp_path)
    assert all(int(item[1:]) % 22 >= 20 for item in ids(loaded.recommend(MUGS, k=500))[-20:])
    assert loaded.recommend(["p20"]).fallback
    assert loaded.recommend(["p0", "p20"]) == loaded.recommend(["p0"])
    assert ids(loaded.similar(["p20"], candidates=["p20", "p21"])) == ["p21"]


def test_a_refresh_that_gives_a_cold_item_its_first_events_still_teaches_the_others(described, fold):
    former = fitted(recipe := small_recipe("sasrec", attributes=False, train_epochs=1), fold)
    newer = described(event_log().replace({"p19": "p20"}), item_table()).fold(None)
    since = fold.catalogue.last_time
    model, catalogue = continued(recipe, Fitted(former, fold.catalogue), newer.train, newer.catalogue, since, CPU)
    moved = model.host_vectors()[catalogue.items.encode(fold.catalogue.items.ids)] - former.host_vectors()
    assert np.median(np.linalg.norm(moved, axis=1)) > 0.02


def test_attributes_of_noise_do_no_harm(described):
    fold = described(
        items=item_table().assign(Name=lambda rows: rows["Name"].sample(frac=1, random_state=0).values)[["sku", "Name"]]
    ).fold("valid")
    noisy, plain = (
        gains("mrr@20", ranks(fitted(small_recipe("sasrec", attributes=on), fold), fold)) for on in (True, False)
    )
    assert abs(noisy.mean() - plain.mean()) < margin(plain, fold.held_out.sessions)


def test_a_refresh_with_other_attribute_axes_keeps_every_known_vector(described, fold, bundle):
    former = Bundle.load(Location.of(bundle))
    newer = described(
        event_log(), item_table()[::-1].assign(maker=lambda rows: "m" + (rows.index % 3).astype(str))
    ).fold("valid")
    nothing = newer.train.keeping(np.arange(len(newer.train.events.items)) < 1)
    model, catalogue = continued(
        former.recipe, Fitted(former.model, former.catalogue), nothing, newer.catalogue, 2**62, CPU
    )
    same = model.host_vectors()[catalogue.items.encode(former.catalogue.items.ids)]
    is_warm = former.catalogue.popularity > 0
    np.testing.assert_allclose(same[is_warm], former.model.host_vectors()[is_warm], atol=1e-4)
    assert (same * former.model.host_vectors()).sum(1).min() > 0.9


def test_the_attribute_features_are_their_plain_versions(bundle):
    loaded = Bundle.load(Location.of(bundle))
    histories, vectors = histories_of([[5, 9, 70, 9]]), loaded.catalogue.attributes.vectors / 127
    retrieval, head = loaded.pipeline.first_stage(histories, 72, [Filter()])
    lists, table = loaded.reranker.describe(histories, head, retrieval)
    cosines, voted = vectors[lists.items] @ vectors[[9, 70, 5]].T, lists.votes @ vectors[lists.items]
    expected = {
        "last": cosines[:, 0],
        "second": cosines[:, 1],
        "mean": np.average(cosines, axis=1, weights=[1, 0.75, 0.75**2]),
        "max": (cosines * (lists.items[:, None] != [9, 70, 5])).max(1).clip(min=0),
        "voted": vectors[lists.items] @ voted / np.linalg.norm(voted),
    }
    for name, values in expected.items():
        found = table[:, loaded.reranker.computed.index(f"attributes_{name}")]
        torch.testing.assert_close(found, torch.tensor(values).float(), atol=0.02, rtol=0)
