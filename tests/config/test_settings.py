import optuna
import pytest

from rayrec.config.compose import parse_arguments, settings_from
from rayrec.config.settings import Settings
from rayrec.data.catalogue import Shape
from rayrec.errors import InputError
from rayrec.models import MODELS, model_names
from rayrec.tune.space import Space, spaces_for


def settings(*words):
    return settings_from(parse_arguments(words))


@pytest.mark.parametrize("path", ["/a b, c=d/[1].csv", "/${oc.env:HOME}.csv", "/点击.csv", "/007", "/'quoted'"])
def test_a_path_survives_as_typed(path):
    assert settings(f"data.path={path}").data.path == path


def test_values_take_their_fields_types_over_a_preset():
    chosen = settings(
        "data=yoochoose1_64", "data.path=x", "data.min_item_count=2", "name=007", "data.events=[view,'add to cart']"
    )
    assert (chosen.data.min_item_count, chosen.data.split, chosen.data.train_share) == (2, "last_days", 1 / 64)
    assert (chosen.name, chosen.data.events) == ("007", ["view", "add to cart"])


@pytest.mark.parametrize("key", ["item_attributes", "header", "no_item", "guests", "events", "target_events"])
@pytest.mark.parametrize(("text", "expected"), [("[a,'b c']", ["a", "b c"]), ("a", ["a"]), ("[]", [])])
def test_every_list_can_be_typed(key, text, expected):
    assert getattr(settings(f"data.{key}={text}").data, key) == expected


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("serch.trials=3", "Did you mean 'search'"),
        ("search.trails=3", "search: .*Did you mean 'trials'"),
        ("search.trials=many", "search.trials: .*integer.*'many'"),
        ("search.metric=mrr20", "Did you mean 'mrr@20'"),
        ("data.split=time", "'temporal'"),
        ("data=digineticca", "Did you mean 'diginetica'"),
        ("data=diginetica", "data.path="),
        ("name=../up", "name: "),
        ("trials", "key=value"),
        ("model.omga=1", "Did you mean 'omega'"),
        ("model.heads=3", "heads=3 does not divide dim=100. The nearest that does is 2"),
        ("train.lr=abc", "train.lr: "),
        ("train.lr=nan", "train.lr: "),
    ],
)
def test_a_bad_setting_names_itself_and_the_nearest_choice(word, message):
    with pytest.raises(InputError, match=message):
        spaces_for(["sr_ian"], settings(word))


def test_groups_select_models():
    assert model_names("papers,gesp") == ["sr_ian", "gesp", "pg_dsasr", "flida", "clgnn"]
    assert model_names("papers,baselines") == model_names("all") == list(MODELS)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_space_holds_its_default_and_samples_only_what_can_be_built(name, preset):
    space = Space.load(name, Settings(preset=preset), {})
    assert all(
        span._contains(span.to_internal_repr(space.default_point[key])) for key, span in space.distributions.items()
    )
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(20):
        space.recipe(study.ask(space.distributions).params).build(Shape(items=5))


def test_a_pin_leaves_the_search_and_rules_out_what_it_must():
    spaces = spaces_for(["sr_ian", "gru4rec", "popular"], settings("model.omega=0.3", "model.dim=15"))
    assert "model.omega" not in spaces["sr_ian"].ranges
    assert spaces["sr_ian"].default.model.omega == 0.3
    assert spaces["sr_ian"].ranges["model.heads"] == [1, 5]
    assert spaces["gru4rec"].default.model.dim == 15
