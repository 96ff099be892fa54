"""Each feature against a plain version, for one history and one candidate at a time."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rayrec.models.counts import REACH
from rayrec.pipeline import Pipeline
from rayrec.reranking.features import BASIC_FEATURES
from rayrec.reranking.network import Reranker
from rayrec.retrieval.filters import Filter
from rayrec.testing.logs import fitted, fold_of, histories_of, scores_of, sessions_of
from tests.logs import small_recipe

ITEMS = 90  # more than the model proposes, and few enough that no count is cut short
RNG = np.random.default_rng(0)
CLICKS = [
    ((RNG.integers(ITEMS) + RNG.integers(4, size=RNG.integers(2, 12)).cumsum()) % ITEMS).tolist() for _ in range(150)
]
FOLD = fold_of(sessions_of(CLICKS), ITEMS, held_out=0)


@pytest.fixture(scope="module")
def pipeline():
    model, reranker = fitted(small_recipe("fpmc", train_epochs=1), FOLD), Reranker()
    reranker.observe(FOLD.train, model)
    return Pipeline(model, FOLD.catalogue.popularity, reranker)


def described(pipeline, histories):
    retrieval, head = pipeline.first_stage(histories, 72, [Filter()] * len(histories))
    return pipeline.reranker.describe(histories, head, retrieval)


def near(session, here):
    return [there for there in range(len(session)) if 0 < abs(there - here) <= REACH]


def count_rates():
    """[item, other, (next, after, before, recency_weighted)], per click of the item."""
    sums, clicks = np.zeros((ITEMS, ITEMS, 4)), np.tile([1, 1, 1, 0.5], (ITEMS, 1, 1))
    for number, session in enumerate(CLICKS):
        recency = 0.5 ** (8 * (1 - number / len(CLICKS)))
        for here, item in enumerate(session):
            clicks[item] += [1, 1, 1, recency]
            for there in near(session, here):
                after, before = (there > here) / abs(there - here), (there < here) / abs(there - here)
                sums[item, session[there]] += [there == here + 1, after, before, recency * (after + before / 2)]
    return sums / clicks


def count_votes(recent):
    votes = Counter()
    for number, session in enumerate(CLICKS):
        if shared := [(age, item) for age, item in enumerate(recent[:6]) if item in session]:
            here = max(at for at, item in enumerate(session) if item == shared[0][1])
            similarity, window = sum(0.75**age for age, _ in shared), near(session, here)
            weight = similarity**3 * (0.2 + number / len(CLICKS)) / math.sqrt(len(window) + 1)
            for there in window:
                votes[session[there]] += weight / (2 + there - here if there > here else 3 + 1.5 * (here - there))
    return votes


def count_item(item):
    ages = [(1 - number / len(CLICKS), one) for number, session in enumerate(CLICKS) for one in session]
    own = [age for age, one in ages if one == item]

    def trend(halvings):
        expected = len(own) * np.mean([0.5 ** (age * halvings) for age, _ in ages])
        return math.log((sum(0.5 ** (age * halvings) for age in own) + 0.3) / (expected + 0.3))

    def rate(counted):
        return (counted.count(item) + 5 * len(counted) / len(ages)) / (len(own) + 5)

    return {
        "popularity": math.log1p(len(own)),
        **{"slow_trend": trend(8), "trend": trend(32), "fast_trend": trend(128)},
        "repeat_rate": rate([one for session in CLICKS for at, one in enumerate(session) if one in session[:at]]),
        "stay_rate": rate(
            [one for session in CLICKS for at, one in enumerate(session) if at and one == session[at - 1]]
        ),
        "age": math.sqrt(max(own)),
    }


RATES, BY_ITEM = count_rates(), [count_item(item) for item in range(ITEMS)]


def cosine(left, right):
    return left @ right / (np.linalg.norm(left) * np.linalg.norm(right) + 1e-9)


def plain_features(history, shortlist, scores, vectors):
    recent = list(dict.fromkeys(reversed(history)))
    last, compared, votes = history[-1], recent[:10], count_votes(recent)
    means = (RATES[..., 1] + RATES[..., 2]) @ vectors
    recent_mean = sum(0.75**age * means[one] / np.linalg.norm(means[one]) for age, one in enumerate(compared))
    voted_mean = sum(votes[one] * vectors[one] for one in shortlist)
    pairs = list(itertools.pairwise(history))
    for slot, item in enumerate(shortlist):
        earlier = sum((0.75**age * RATES[one, item] for age, one in enumerate(compared) if age), np.zeros(4))
        second = RATES[recent[1], item] if len(recent) > 1 else np.zeros(4)
        kinds = ("next", "after", "before", "recency_weighted")
        rates = {"votes": votes[item], "after_second": second[1], "before_second": second[2]}
        for source, values in (("last", RATES[last, item]), ("earlier", earlier)):
            rates |= {f"{kind}_{source}": value for kind, value in zip(kinds, values, strict=True)}
        yield {
            **{name: math.log(rate + 0.002) for name, rate in rates.items()},
            "model_score": max(scores[item] - scores.max(), -20),
            "model_rank": 1 / math.sqrt(1 + min(slot, 72)),
            "links": np.mean([RATES[one, item].any() for one in compared]),
            "clicks": math.sqrt(history.count(item)),
            "recency": 1 / math.sqrt(1 + history[::-1].index(item)) if item in history else 0,
            **{"is_last": item == last, "is_second": [item] == history[-2:-1], "is_first": item == history[0]},
            **{"came_after_last": (last, item) in pairs, "came_before_last": (item, last) in pairs[:-1]},
            "cosine_last": cosine(vectors[item], vectors[last]),
            "cosine_mean": np.mean([cosine(vectors[item], vectors[one]) for one in compared]),
            "cosine_max": max([0, *(cosine(vectors[item], vectors[one]) for one in compared if one != item)]),
            "neighbours_cosine_last": cosine(means[item], means[last]),
            "neighbours_cosine": cosine(means[item], recent_mean),
            "cosine_voted": cosine(vectors[item], voted_mean),
            **BY_ITEM[item],
            **{f"last_{name}": BY_ITEM[last][name] for name in ("popularity", "repeat_rate", "stay_rate")},
            "length": math.log(len(history)),
            "distinct_share": len(recent) / len(history),
            "stay_share": sum(one == other for one, other in pairs) / len(history),
            "score_spread": math.log(np.exp(scores[shortlist] - scores.max()).sum()),
            "most_votes": math.log(max(votes[one] for one in shortlist) + 0.01),
        }


@given(st.lists(st.lists(st.integers(0, 15), min_size=1, max_size=20), min_size=1, max_size=2))
def test_every_feature_is_its_plain_version(pipeline, clicks):
    lists, table = described(pipeline, histories_of(clicks))
    scores = scores_of(Pipeline(pipeline.model, pipeline.popularity), histories_of(clicks))
    for query, history in enumerate(clicks):
        shortlist = lists.items[lists.queries == query].tolist()
        assert shortlist[:72] == np.argsort(-scores[query])[:72].tolist()
        assert len(set(shortlist)) == len(shortlist)
        assert set(history) <= set(shortlist)
        expected = list(plain_features(history, shortlist, scores[query], pipeline.model.host_vectors()))
        assert expected[0].keys() == set(BASIC_FEATURES)
        for name, found in zip(BASIC_FEATURES, table[lists.queries == query].T, strict=True):
            tolerance = 0.03 if "cosine" in name else 1e-4  # directions are kept in bytes
            np.testing.assert_allclose(found, [one[name] for one in expected], atol=tolerance, err_msg=name)


def test_features_never_depend_on_the_target_or_later_events(pipeline):
    def table(clicks, target):
        return described(pipeline, sessions_of(clicks).before(np.array([target])))[1]

    one, other = [[1, 2, 3, 4, 5], [6, 7]], [[1, 2, 3, 30, 1], [3, 30]]
    assert torch.equal(table(one, 3), table(other, 3))
    assert not torch.equal(table(one, 4)[:72], table(other, 4)[:72])


def test_a_reranker_reads_the_features_that_it_names():
    reranker = Reranker(["votes", "model_rank"])
    table = torch.rand(5, len(reranker.computed))
    reranker.mean, reranker.deviation = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0])
    votes, rank, score = (table[:, reranker.computed.index(name)] for name in ("votes", "model_rank", "model_score"))
    expected = reranker.network(torch.stack([(votes - 1) / 3, (rank - 2) / 4], dim=1))[:, 0] + score / 2
    torch.testing.assert_close(reranker(table), expected)
