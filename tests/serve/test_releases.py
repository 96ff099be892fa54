"""Releases, access and a run's current model, with everything but the rollout itself. No Ray is needed."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
import torch

from rayrec import InputError, load
from rayrec.artifacts.bundle import Bundle
from rayrec.artifacts.releases import KEPT_RELEASES, STAGED_SECONDS, Release, ReleaseStore
from rayrec.artifacts.run import Run, Source
from rayrec.commands import run as command
from rayrec.commands.shared import settings_of
from rayrec.config.data import DataConfig
from rayrec.config.serving import ServeConfig
from rayrec.data.forgotten import Forgotten
from rayrec.serve import loaded
from rayrec.serve.experiments import gets_new
from rayrec.serve.staging import restage, stage
from rayrec.storage import Location
from rayrec.workflows.deploy import Application, restore_run
from tests.processes import free_port
from tests.serve.stored import ANSWERS, KEY, RELEASED, STORED, format_1_store, serve_beside, small_run, version_of

MODELS = [name for name in ANSWERS["by_bundle"] if name.startswith("run/models/")]
FIRST, SECOND, THIRD = "run/best", "run/models/item_knn", "run/models/popular"


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture
def store(tmp_path):
    return ReleaseStore(Location.of(tmp_path / "storage" / "serving" / "rayrec"))


@pytest.fixture
def run(tmp_path):
    return small_run(tmp_path / "storage" / "shop")


def loose(store, bundle):
    """A copy outside any run, since serving writes to a bundle's run."""
    return str(shutil.copytree(STORED / bundle, Path(store.storage.parent.path, "loose", bundle), dirs_exist_ok=True))


def serve(store, path, **settings):
    store.record(release := store.begin_rollout(stage(store, str(path), ServeConfig(**settings))))
    return release


def refresh(run, bundle):
    return Run(Location.of(run)).publish(Bundle.load(Location.of(STORED / bundle)), "live").version


def roll_back(store):
    *earlier, rejected = store.history()
    restore_run(store, rejected, earlier)
    store.record(store.begin_rollout(restage(store, earlier[-1], rejected.serve)))


def served(store):
    return [release.version for release in store.history()]


def stored_bundles(store):
    return {folder.name for folder in (store.folder / "bundles").children()}


def next_config(words, last=None, running=True, run=None):
    history = [Release(versions={"model": "version"}, **last)] if last else []
    asked = settings_of([f"serve.port={free_port()}", *words], run and str(run)).serve
    return Application(ReleaseStore(Location.of("unused")), history, running).next_config(asked)


def with_serve_settings(run, **settings):
    config = json.loads((run / "config.json").read_text())
    config["settings"]["serve"] |= settings
    (run / "config.json").write_text(json.dumps(config))
    return run


@pytest.mark.parametrize("running", [True, False])
def test_only_the_commands_own_words_drop_a_key(run, running):
    with_serve_settings(run, public=True)
    keyed = {"serve": {"public": True}, "keyed": True}
    with pytest.raises(InputError, match="was deployed with a key"):
        next_config([], keyed, running, run)
    assert next_config(["serve.public=true"], keyed, running, run).public


def test_a_server_is_public_only_while_it_runs(run):
    public = {"serve": {"host": "0.0.0.0", "public": True}}
    assert next_config([], public).public
    assert not next_config(["serve.public=false"], public).public
    for last in (public, None):
        with pytest.raises(InputError, match="beyond loopback"):
            next_config([], last, running=False, run=with_serve_settings(run, **public["serve"]))


def test_a_key_ends_being_public(monkeypatch):
    monkeypatch.setenv("RAYREC_API_KEY", KEY)
    assert not next_config([], {"serve": {"public": True}}).public


def test_settings_come_from_the_words_then_the_application_then_the_run(run):
    with_serve_settings(run, route="/run", min_replicas=2)
    last = {"serve": {"route": "/shop", "max_replicas": 5}}
    assert next_config([], run=run).route == "/run"
    config = next_config(["serve.max_replicas=2"], last, run=run)
    assert (config.route, config.min_replicas, config.max_replicas) == ("/shop", 1, 2)
    assert next_config(["serve.route=/"], last, run=run).route == "/"


def test_a_rollout_is_recorded_once_whoever_reports_it_and_however_late(store):
    releases = [serve(store, loose(store, bundle)) for bundle in (FIRST, SECOND, THIRD)]
    roll_back(store)
    for release in releases:  # as replicas of each do when they are restarted
        store.record(release)
    assert served(store) == [version_of(FIRST), version_of(SECOND)]


def test_the_release_folder_keeps_only_what_a_rollback_can_reach(store):
    for bundle in MODELS[: KEPT_RELEASES + 2]:
        serve(store, loose(store, bundle))
    roll_back(store)
    assert stored_bundles(store) == set(served(store)) == set(map(version_of, MODELS[2 : KEPT_RELEASES + 1]))
    abandoned, waiting = (stage(store, loose(store, bundle), ServeConfig()).version for bundle in MODELS[-2:])
    for file in store.bundle(abandoned).children():
        os.utime(file.path, (0, time.time() - STAGED_SECONDS - 1))
    serve(store, loose(store, MODELS[2]))
    assert stored_bundles(store) == {*served(store), waiting}


@pytest.mark.parametrize("refreshed_since", [False, True])
def test_a_rollback_takes_the_run_back_and_loses_no_model(store, run, refreshed_since):
    serve(store, run)
    rejected = [refresh(run, SECOND)]
    serve(store, run)
    rejected += [refresh(run, THIRD)] if refreshed_since else []
    roll_back(store)
    assert load(run).version == load(run / "live").version == served(store)[-1] == version_of(FIRST)
    assert [load(run / "versions" / version).version for version in rejected] == rejected


def test_a_rollback_replaces_a_damaged_model(store, run):
    serve(store, run)
    refresh(run, SECOND)
    serve(store, run)
    next((run / "live").glob("weights-*")).write_bytes(b"?")
    roll_back(store)
    assert load(run).version == version_of(FIRST)


def test_a_rollback_that_is_killed_at_any_write_can_be_repeated(tmp_path, monkeypatch):
    write = Location.write
    for writes in range(100):
        run = small_run(tmp_path / str(writes) / "shop")
        store = ReleaseStore(Location.of(run.parent / "serving" / "rayrec"))
        serve(store, run)
        rejected = refresh(run, SECOND)
        serve(store, run)
        allowed = [write] * writes
        with monkeypatch.context() as patch:
            patch.setattr(Location, "write", lambda file, content, allowed=allowed: allowed.pop()(file, content))
            try:
                roll_back(store)
                break
            except IndexError:
                pass
        assert load(run).version in (rejected, version_of(FIRST))
        roll_back(store)
        assert [load(run).version] == served(store) == [version_of(FIRST)]
        assert load(run / "versions" / rejected).version == rejected
    assert 5 < writes < 99


def test_a_run_never_gets_another_runs_model(store, run):
    other = small_run(run.with_name("other"), THIRD)
    serve(store, run)
    serve(store, other)
    refresh(run, SECOND)
    serve(store, run)
    roll_back(store)
    assert (served(store)[-1], load(run).version) == (version_of(THIRD), version_of(FIRST))
    roll_back(store)
    assert (served(store)[-1], load(other).version) == (version_of(FIRST), version_of(THIRD))


def test_rejecting_a_bundle_that_was_not_current_leaves_the_run_alone(store, run):
    current = refresh(run, SECOND)
    serve(store, loose(store, "reranked_network"))
    serve(store, run / "best")
    roll_back(store)
    assert load(run).version == current


def test_a_renamed_run_is_rolled_back_and_a_copy_is_not(store, run, tmp_path):
    serve(store, run)
    rejected = refresh(run, SECOND)
    serve(store, run)
    store.set_unavailable(["014"])
    copy, renamed = shutil.copytree(run, tmp_path / "copy"), run.rename(run.with_name("renamed"))
    roll_back(store)
    assert (load(renamed).version, load(copy).version) == (version_of(FIRST), rejected)
    assert load(renamed).unavailable == load(copy).unavailable == ["014"]


def test_the_list_reaches_a_run_and_its_bundles_from_each_application(store, run, tmp_path, capsys):
    elsewhere = ReleaseStore(Location.of(tmp_path / "elsewhere" / "serving" / "app"))
    first, second, *others = (item.id for item in load(run).recommend(["003"], k=5).items)
    for one, item in ((store, first), (elsewhere, second)):
        serve(one, run)
        one.set_unavailable([item, "not-in-the-log"])
    assert command(["recommend", str(run), "003", "-k", "3"]) == 0
    assert capsys.readouterr().out.split()[::2] == others
    assert set(load(run / "best").unavailable) == {first, second}
    assert load(small_run(run.with_name("never served"), THIRD)).unavailable == []


def test_the_list_moves_with_the_storage_and_a_run_outlives_its_store(store, run, tmp_path):
    serve(store, run)
    store.set_unavailable(["014"])
    moved = run.parent.rename(tmp_path / "moved")
    assert load(moved / "shop").unavailable == ["014"]
    (moved / "serving" / "rayrec" / "unavailable.json").write_text("[")
    with pytest.raises(InputError, match=r"unavailable\.json is damaged"):
        load(moved / "shop")
    shutil.rmtree(moved / "serving")
    assert load(moved / "shop").unavailable == []


def test_a_replica_records_its_release_once_it_is_live(store, run):
    release = store.begin_rollout(stage(store, str(run), ServeConfig()))
    replica = loaded.LoadedRelease(store, release, torch.device("cpu"))
    replica.catch_up()
    assert served(store) == []
    replica.has_been_asked = True
    replica.catch_up()
    assert served(store) == [version_of(FIRST)]


def test_replicas_that_follow_a_run_record_its_models_and_pass_over_a_damaged_one(store, run, monkeypatch):
    monkeypatch.setattr(loaded, "FOLLOW_SECONDS", 0)
    release = store.begin_rollout(stage(store, str(run), ServeConfig(follow=True)))
    store.set_unavailable(["014"])
    replicas = [loaded.LoadedRelease(store, release, torch.device("cpu")) for _ in range(2)]

    def winners():
        for replica in replicas:
            replica.catch_up()
        return {(one.version, *one.unavailable) for one in (next(iter(own.models.values())) for own in replicas)}

    assert winners() == {(version_of(FIRST), "014")}
    refreshed = refresh(run, SECOND)
    assert winners() == {(refreshed, "014")}
    assert loaded.LoadedRelease(store, release, torch.device("cpu")).release.version == refreshed
    refresh(run, THIRD)
    next((run / "live").glob("weights-*")).write_bytes(b"?")
    assert winners() == {(refreshed, "014")}
    assert served(store) == [version_of(FIRST), refreshed]
    restore_run(store, store.history()[-1], store.history()[:-1])
    assert winners() == {(version_of(FIRST), "014")}
    assert served(store) == [version_of(FIRST)]


def test_a_running_replica_answers_a_forgotten_user_as_a_stranger(store):
    replica = loaded.LoadedRelease(store, serve(store, loose(store, "run/models/pg_dsasr")), torch.device("cpu"))

    def answer(user):
        return replica.arms["current"].recommend(["003"], user=user)

    assert answer("u12") != answer("stranger")
    Forgotten(store.storage).add(["u12"])
    replica.catch_up()
    assert (answer("u12"), answer("u12").unknown_user) == (answer("stranger"), True)


def test_a_release_folder_of_format_1_opens_with_the_same_answers(tmp_path):
    store, run = format_1_store(tmp_path), small_run(tmp_path / "shop")
    assert served(store) == list(map(version_of, RELEASED))
    assert [(release.serve.route, release.keyed) for release in store.history()][-1] == ("/stored", True)
    for bundle, version in zip(RELEASED, served(store), strict=True):
        items = load(store.bundle(version).path).recommend(**ANSWERS["request"]).items
        assert {item.id: item.score for item in items} == pytest.approx(
            ANSWERS["by_bundle"][bundle]["scores"], abs=1e-3
        )
    assert store.unavailable() == ["014", "not-in-the-log"]
    assert load(run).unavailable == ["014"]


def test_a_share_is_never_taken_from_a_run_or_an_earlier_release(run):
    with_serve_settings(run, share=0.1)
    assert next_config([], run=run).share is next_config([], {"serve": {"share": 0.1}}).share is None
    assert next_config(["serve.share=0.2"], run=run).share == 0.2


def test_an_experiment_outlives_a_restart_and_no_other_model_ends_it_unasked(store):
    first, second, third = (loose(store, bundle) for bundle in (FIRST, SECOND, THIRD))
    with pytest.raises(InputError, match="needs a current release"):
        serve_beside(store, first, 0.1)
    serve(store, first)
    begun = serve_beside(store, second, 0.1)
    for path, share in ((first, None), (second, None), (second, 0.1)):
        again = serve_beside(store, path, share)
        assert (again.version, again.experiment, again.since) == (begun.version, begun.experiment, begun.since)
    with pytest.raises(InputError, match="is running an experiment"):
        serve_beside(store, third, None)
    assert serve_beside(store, second, 0.5).experiment.began > begun.experiment.began
    assert serve_beside(store, third, 0.5).experiment.current.version == version_of(FIRST)
    assert serve_beside(store, first, 0.5).arms.keys() == {"current", "new"}
    assert serve_beside(store, second, 1).experiment is None
    assert served(store) == [version_of(FIRST), version_of(SECOND)]


def test_arms_follow_the_share_and_a_larger_share_keeps_its_users(store):
    serve(store, loose(store, FIRST))
    small, large = (serve_beside(store, loose(store, SECOND), share) for share in (0.1, 0.3))
    other = serve_beside(store, loose(store, THIRD), 0.1)
    few, more, others = (
        {user for user in map(str, range(10_000)) if gets_new(release, user, "any")}
        for release in (small, large, other)
    )
    assert [len(few), len(more), len(few & others)] == pytest.approx([1000, 3000, 100], rel=0.25)
    assert few < more
    assert all(gets_new(small, None, session) for session in few)
    assert not gets_new(large, None, None)


def test_clean_deletes_only_when_told_and_nothing_that_is_served_or_needed(store, run, capsys):
    serve(store, run)
    unreleased, released = refresh(run, MODELS[0]), []
    for bundle, share in zip(MODELS[1:4], (None, None, 0.5), strict=True):
        released.append(refresh(run, bundle))
        serve_beside(store, run, share)
    abandoned = store.bundle(stage(store, loose(store, MODELS[4]), ServeConfig()).version)
    Run(Location.of(run)).add_source("log", Source(data=DataConfig(), files_fingerprint="", shards="needed"))
    old_day, shards = store.folder / "log" / "events" / "2020-01-01", store.storage / "shards"
    for folder in (old_day, old_day.parent / "2999-01-01", shards / "needed", shards / "unused"):
        (folder / "part.parquet").write(b"?")
    for file in run.parent.rglob("*"):
        os.utime(file, (0, time.time() - 2 * 86_400))
    (shards / "in use" / "part.parquet").write(b"?")
    before = set(run.parent.rglob("*"))
    leftovers = {Path(one.path) for one in (abandoned, old_day, shards / "unused")} | {run / "versions" / unreleased}

    assert command(["clean", f"storage={run.parent}"]) == 0
    assert {Path(line.split()[2].rstrip(":")) for line in capsys.readouterr().out.splitlines()[:-1]} == leftovers
    assert set(run.parent.rglob("*")) == before
    assert command(["clean", "--yes", f"storage={run.parent}"]) == 0
    assert set(run.parent.rglob("*")) == {one for one in before if leftovers.isdisjoint([one, *one.parents])}
    assert [load(store.bundle(version).path).version for version in served(store)] == [version_of(FIRST), *released]
