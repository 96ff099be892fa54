import pytest

from tests.customers.shop import bundle_of, regulars
from tests.data.prepared import prepare


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    def of_frame(events, storage=None, **settings):
        folder = tmp_path_factory.mktemp("customers")
        events.to_csv(folder / "events.csv", index=False)
        return prepare(folder / "events.csv", storage=storage or folder / "storage", **{"valid_share": 0.25} | settings)

    return of_frame


@pytest.fixture(scope="session")
def regulars_fold(prepared):
    return prepared(regulars()).fold("valid")


@pytest.fixture(scope="session")
def regulars_bundle(regulars_fold):
    return bundle_of(regulars_fold)
