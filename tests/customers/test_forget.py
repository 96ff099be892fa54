import pyarrow.parquet as pq
import torch

import rayrec
from rayrec.artifacts.bundle import Bundle
from rayrec.artifacts.releases import ReleaseStore
from rayrec.commands import run
from rayrec.config.data import DataConfig
from rayrec.config.serving import ServeConfig
from rayrec.config.settings import Settings
from rayrec.data.forgotten import Forgotten
from rayrec.data.reading.frames import as_path
from rayrec.data.shards import Shards
from rayrec.serve.loaded import LoadedRelease
from rayrec.serve.staging import stage
from rayrec.storage import Location
from rayrec.testing.logs import fitted
from tests.customers.shop import regulars
from tests.items.shop import ids
from tests.logs import small_recipe

LOG, USER, OTHER = regulars(), "customer-7-x", "customer-8-x"


def files_naming(user, folder):
    def content(file):
        return str(pq.read_table(file).to_pydict()).encode() if file.suffix == ".parquet" else file.read_bytes()

    return [file for file in folder.rglob("*") if file.is_file() and user.encode() in content(file)]


def lists(model, user):
    return [model.recommend(items, user=user).items for items in ([], ["p1", "p2"])]


def test_a_forgotten_user_is_in_no_file_and_is_a_stranger(prepared, regulars_fold, regulars_bundle, tmp_path):
    storage = Location.of(tmp_path)
    shards = prepared(LOG, storage=tmp_path)
    frame = as_path(LOG.assign(anonymous_id=LOG["user"].replace({USER: "a"})), DataConfig(), storage)
    regulars_bundle.save(storage / "a")
    recipe = small_recipe("pg_dsasr", train_epochs=1)
    Bundle(recipe, regulars_fold.catalogue, fitted(recipe, regulars_fold)).save(storage / "b")
    before = [rayrec.load(tmp_path / name) for name in "ab"]
    assert len(files_naming(USER, tmp_path)) >= 4
    assert all(lists(model, USER) != lists(model, None) for model in before)

    assert run(["forget", USER, f"storage={tmp_path}"]) == 0
    assert files_naming(USER, tmp_path) == []
    for running, name in zip(before, "ab", strict=True):
        loaded = rayrec.load(tmp_path / name)
        running.forget(Forgotten(storage).digests())
        assert loaded.version == running.version
        assert lists(loaded, USER) == lists(running, USER) == lists(loaded, None)
        assert lists(loaded, OTHER) == lists(running, OTHER) != lists(loaded, None)

    number, theirs = before[0].bundle.catalogue.users.look_up([USER])[0] + 1, (LOG["user"] == USER).sum()
    visits, network = rayrec.load(tmp_path / "a").bundle.reranker.visits(), rayrec.load(tmp_path / "b").bundle.model
    assert visits.firsts[number] == visits.firsts[number + 1]
    assert number not in network.earlier.keys >> 32
    assert torch.equal(network.users.weight[number], network.users.weight[0])
    assert len(Shards.open(shards.folder).fold(None).train.events.items) == len(LOG) - theirs
    assert len(pq.read_table(frame)) == len(LOG) - theirs
    assert prepared(LOG, storage=tmp_path).summary.files == shards.summary.files  # the cache still serves
    assert prepared(LOG, storage=tmp_path, split="none").summary.dropped == {"forgotten": theirs}
    assert files_naming(USER, tmp_path) == []


def test_a_damaged_bundle_is_named_and_the_others_still_forget(regulars_bundle, tmp_path, capsys):
    for name in "ab":
        regulars_bundle.save(Location.of(tmp_path / name))
    next((tmp_path / "a").glob("weights-*")).write_bytes(b"")
    assert run(["forget", USER, f"storage={tmp_path}"]) == 1
    assert f"{tmp_path}/a" in capsys.readouterr().err
    assert ids(rayrec.load(tmp_path / "b").recommend(user=USER)) == ids(rayrec.load(tmp_path / "b").recommend())


def test_a_running_replica_forgets_too_and_its_release_still_opens(regulars_bundle, tmp_path):
    regulars_bundle.save(Location.of(tmp_path / "bundle"))
    store = ReleaseStore.of(Settings(storage=str(tmp_path)))
    release = stage(store, str(tmp_path / "bundle"), ServeConfig())
    running = LoadedRelease(store, release, torch.device("cpu"))
    assert not running.arms["current"].recommend(user=USER).fallback
    assert run(["forget", USER, f"storage={tmp_path}"]) == 0
    running.catch_up()
    for replica in (running, LoadedRelease(store, release, torch.device("cpu"))):
        assert lists(replica.arms["current"], USER) == lists(replica.arms["current"], None)
    assert files_naming(USER, tmp_path) == []
