from dataclasses import replace

from rayrec.artifacts.bundle import Bundle
from rayrec.artifacts.run import Run
from rayrec.config.evaluation import EvalConfig
from rayrec.data.demo import demo_items, demo_shop
from rayrec.evaluation.results import evaluate_stages
from rayrec.storage import Location
from rayrec.tune.report import report_html
from rayrec.tune.verdict import headline, used_settings

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_report_opens_with_a_verdict_and_titles_stay_text(finished, bundle, fold):
    loaded = Bundle.load(Location.of(bundle))
    attributes = loaded.catalogue.attributes
    marked = attributes.changed({row: {"title": MARKUP} for row in range(len(attributes))})
    results = evaluate_stages(
        loaded.pipeline, replace(loaded.catalogue, attributes=marked), fold.held_out, EvalConfig()
    )
    summary = finished.summary | results | {"leaderboard": []}
    page = report_html("shop", summary, {}, Run(Location.of(finished.path)).records())
    verdict = page[page.index("<h2>Verdict") : page.index("<h2>Test")]
    assert "above always showing the best-sellers" in verdict
    assert "Training runs from 2025-01-01" in verdict
    assert verdict.count("&lt;img src=x") >= 4 * 7
    assert MARKUP not in page


def test_a_model_that_is_no_better_than_a_baseline_is_called_so(finished):
    summary = finished.summary | {"test": finished.summary["baselines"]["popular"]}
    assert "cannot be told from always" in headline(summary)[1]
    assert "points below showing" in headline(summary)[2]


def test_only_settings_with_an_effect_are_listed(finished):
    used = used_settings(finished.summary, is_trained=True)
    assert {"dim", "lr"} <= used["model"].keys() | used["training"].keys()
    assert {"attributes", "id_dropout", "event_types", "decay", "patience"}.isdisjoint(used["model"] | used["training"])
    assert not used_settings(finished.summary, is_trained=False)["training"]


def test_the_demo_shop_has_titles_and_new_items():
    listed, clicked = set(demo_items()["item_id"].to_pylist()), set(demo_shop()["item_id"].to_pylist())
    assert clicked < listed
    assert "mugs-51" in listed - clicked
