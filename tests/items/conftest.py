import pytest

import rayrec
from rayrec.artifacts.bundle import Bundle
from rayrec.evaluation.lessons import Lesson
from rayrec.pipeline import Pipeline
from rayrec.reranking.features import ATTRIBUTE_FEATURES, BASIC_FEATURES
from rayrec.reranking.network import Reranker
from rayrec.reranking.training import train
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.testing.logs import fitted
from tests.data.prepared import prepare
from tests.items.shop import event_log, item_table
from tests.logs import small_recipe


@pytest.fixture(scope="session")
def described(tmp_path_factory):
    """Prepares frames of events and of items."""

    def prepared(events=None, items=None, **settings):
        folder = tmp_path_factory.mktemp("described")
        (event_log() if events is None else events).to_csv(folder / "events.csv", index=False)
        if items is not None:
            items.to_csv(settings.setdefault("items_path", folder / "items.csv"), index=False)
        return prepare(folder / "events.csv", storage=folder, **settings)

    return prepared


@pytest.fixture(scope="session")
def fold(described):
    return described(items=item_table()).fold("valid")


@pytest.fixture(scope="session")
def bundle(fold, tmp_path_factory):
    model = fitted(recipe := small_recipe("sasrec"), fold)
    reranker = Reranker([*BASIC_FEATURES, *ATTRIBUTE_FEATURES])
    reranker.observe(fold.train, model)
    lesson = Lesson(Pipeline(model, fold.catalogue.popularity), reranker, fold.held_out)
    train(reranker, lesson.examples(Filter(), reranker))
    folder = tmp_path_factory.mktemp("described-bundle")
    Bundle(recipe, fold.catalogue, model, reranker).save(Location.of(folder))
    return folder


@pytest.fixture
def model(bundle):
    return rayrec.load(bundle)
