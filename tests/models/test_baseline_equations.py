"""The baselines against plain loops over their equations, one session and one vector at a time."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rayrec.data.sessions import SECOND
from rayrec.models.graph_embeddings import ConvE, EmbeddingConfig
from tests.logs import batch_of
from tests.models.test_equations import CLICKS, DAYS, FOLD, attention, check, model_of, weighted

ZERO = torch.zeros(16)
SECONDS = [[0, 6, 6, 8, 108, 5000], [3] * 6, [0, 0, 30, 100, 100, 100]]  # of CLICKS, padded


def check_queries(model, query_of):
    """`query_of(row, vectors)` gives the query for one session, whose events are at `SECONDS`."""
    batch = batch_of(CLICKS, days=DAYS)
    batch = replace(batch, events=replace(batch.events, times=torch.tensor(SECONDS) * SECOND))
    plain = [query_of(row, list(model.items(torch.tensor(clicks)))) for row, clicks in enumerate(CLICKS)]
    torch.testing.assert_close(model(batch, batch.last).queries[:, 0], torch.stack(plain), atol=1e-4, rtol=1e-4)


def after_mixing(block, state, mixed, activation=F.gelu):
    state = block.attention_norm(state + mixed)
    return block.output_norm(state + block.feed_forward.outer(activation(block.feed_forward.inner(state))))


def earlier_sessions(model, row):
    train = FOLD.train  # session s is on day s
    own = [s for s in range(len(train)) if train.users[s] == row + 1 and s < DAYS[row]]
    return [model.items(torch.tensor(train.events.items[train.offsets[s] : train.offsets[s + 1]]).long()) for s in own]


def test_caser():
    model = model_of("caser", span=3)

    def query(row, vectors):
        image = ([ZERO] * 3 + vectors)[-3:]
        horizontal = [
            torch.stack([filters(torch.cat(image[top : top + height])).relu() for top in range(4 - height)]).amax(0)
            for height, filters in enumerate(model.horizontal, start=1)
        ]
        vertical = [weights @ torch.stack(image) for weights in model.from_vertical.filters]
        hidden = model.from_horizontal(torch.cat(horizontal)) + model.from_vertical.fuse(torch.cat(vertical))
        return model.output(torch.cat([hidden.relu(), model.users.weight[row + 1]]))

    check_queries(model, query)


def test_hgn():
    model = model_of("hgn", span=3)

    def query(row, vectors):
        user, newest = model.users.weight[row + 1], vectors[::-1][:3]
        gated = [x * torch.sigmoid(model.feature_by_item(x) + model.feature_by_user(user)) for x in newest]
        gates = [
            (model.instance_by_item(x) + model.instance_by_user(user)[age]).sigmoid() for age, x in enumerate(gated)
        ]
        pooled = sum(gate * x for gate, x in zip(gates, gated, strict=True)) / sum(gates)
        return model.output(torch.cat([user, pooled, sum(newest) / 3]))

    check_queries(model, query)


def test_bert4rec():
    model = model_of("bert4rec", layers=2)

    def query(_, vectors):
        placed = [x + model.ages.weight[len(vectors) - 1 - t] for t, x in enumerate(vectors)]
        states = [model.norm(x) for x in [*placed, model.mask]]
        for block in model.blocks:
            queries, keys, values = zip(*(block.attention.project(x).chunk(3) for x in states), strict=True)
            states = [after_mixing(block, x, attention(queries[t], keys, values, 2)) for t, x in enumerate(states)]
        return F.gelu(model.output(states[-1]))

    check_queries(model, query)


def test_fmlp_rec():
    model = model_of("fmlp_rec", layers=2)

    def filtered(layer, states):
        """The paper's filter on a window that is padded on the left, at its last position."""
        spectrum = np.fft.rfft(torch.stack(([ZERO] * 8 + states)[-8:]).numpy(), axis=0)
        return torch.tensor(np.fft.irfft(spectrum * torch.view_as_complex(layer.spectrum).numpy(), axis=0)[-1])

    def query(_, vectors):
        states = [model.norm(x + model.positions.weight[t]) for t, x in enumerate(vectors)]
        for block in model.blocks:
            states = [after_mixing(block, x, filtered(block.attention, states[: t + 1])) for t, x in enumerate(states)]
        return states[-1]

    check_queries(model, query)


def test_tisasrec():
    model = model_of("tisasrec", layers=2, intervals=20)

    def mixed(layer, states, times):
        shortest = min((b - a for a, b in itertools.pairwise(times) if b > a), default=1)
        keys, values = [], []
        for t, state in enumerate(states):
            added = layer.positions.weight[t] + layer.intervals.weight[min((times[-1] - times[t]) // shortest, 20)]
            key, value = (layer.project(state)[16:] + added).chunk(2)
            keys, values = [*keys, key], [*values, value]
        return attention(layer.project(states[-1])[:16], keys, values, 2)

    def query(row, vectors):
        states = [model.norm(x) for x in vectors]
        for block in model.blocks:
            states = [
                after_mixing(block, x, mixed(block.attention, states[: t + 1], SECONDS[row][: t + 1]), F.relu)
                for t, x in enumerate(states)
            ]
        return states[-1]

    check_queries(model, query)


def test_parsrec():
    model = model_of("parsrec", layers=2, event_residual=False)

    def query(row, vectors):
        past = [x for session in earlier_sessions(model, row) for x in session][::-1][:20]
        state = weighted([torch.tensor(age * math.log(0.9)) for age in range(len(past))], past)
        for t in range(1, len(vectors) + 1):
            attended = asked = model.query(torch.cat([model.users.weight[row + 1], state]))
            for layer in model.attentions:
                keys, values = zip(*(layer.memories[0](x).chunk(2) for x in vectors[:t]), strict=True)
                attended = attended + layer.output(attention(layer.query(attended), keys, values, 2))
            joined = torch.cat([model.norm(attended), asked])
            state = model.transition(joined).relu()
        return model.output(joined)

    check_queries(model, query)


@pytest.mark.parametrize("propagate", [False, True])
def test_hrnn(propagate):
    model = model_of("hrnn", propagate=propagate)

    def final_state(vectors, user):
        state = model.start(user).tanh()[None]
        for x in vectors:
            _, state = model.session_gru((torch.cat([x, user]) if propagate else x)[None], state)
        return state[0]

    def query(row, vectors):
        user = ZERO
        for session in earlier_sessions(model, row)[-2:]:  # the second row's user has only one
            user = model.user_gru(final_state(session[-6:], user), user)
        return model.output(final_state(vectors, user))

    check_queries(model, query)


def test_swiwo_i():
    model = model_of("swiwo_i", decay=0.4)

    def query(_, vectors):
        weights = [math.exp(-0.4 * age) for age in range(len(vectors))]
        context = sum(weight * x.sigmoid() for weight, x in zip(weights, vectors[::-1], strict=True)) / sum(weights)
        return model.output(context - 0.5)

    check_queries(model, query)


def test_hstu():
    model = model_of("hstu", layers=2)

    def transduced(block, states, times):
        gates, values, queries, keys = zip(
            *(F.silu(block.project(F.layer_norm(x, [16]))).chunk(4) for x in states), strict=True
        )
        attended = torch.zeros(16)
        for t, head in itertools.product(range(len(states)), (slice(8), slice(8, 16))):
            bias = (
                block.by_lag[len(states) - 1 - t] + block.by_time[int(math.log(max(times[-1] - times[t], 1)) / 0.301)]
            )
            attended[head] += F.silu(queries[-1][head] @ keys[t][head] + bias) / 8 * values[t][head]
        return states[-1] + block.output(F.layer_norm(attended, [16], eps=1e-6) * gates[-1])

    def query(row, vectors):
        states = [x + model.positions.weight[t] for t, x in enumerate(vectors)]
        for block in model.blocks:
            states = [transduced(block, states[:t], SECONDS[row][:t]) for t in range(1, len(states) + 1)]
        return states[-1]

    check_queries(model, query)


def test_esasrec():
    model = model_of("esasrec", layers=2)

    def ligr(block, states):
        queries, keys, values = zip(
            *(block.attention.project(block.attention_norm(x)).chunk(3) for x in states), strict=True
        )
        x = states[-1] + block.attention_gate(states[-1]).sigmoid() * block.join(
            attention(queries[-1], keys, values, 2)
        )
        switches, values = block.inner(block.swiglu_norm(x)).chunk(2)
        return x + block.swiglu_gate(x).sigmoid() * block.outer(switches * switches.sigmoid() * values)

    def query(_, vectors):
        states = [x + model.positions.weight[t] for t, x in enumerate(vectors)]
        for block in model.blocks:
            states = [ligr(block, states[:t]) for t in range(1, len(states) + 1)]
        return states[-1]

    check_queries(model, query)


def test_conve():
    model = ConvE(EmbeddingConfig(dim=16, cosine=False), FOLD.catalogue.shape).eval().requires_grad_(False)

    def plain(_, clicks):
        image = F.pad(torch.cat([model.items.weight[clicks[-1]].view(4, 4), model.relation.view(4, 4)]), (1, 1, 1, 1))
        features = [
            (image[row : row + 3, column : column + 3] * weights[0]).sum() + bias
            for weights, bias in zip(model.filters.weight, model.filters.bias, strict=True)
            for row, column in itertools.product(range(8), range(4))
        ]
        return model.items.weight @ model.output(torch.stack(features).relu()).relu()

    check(model, plain)
