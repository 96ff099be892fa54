"""Each model against a plain loop over its equations, one session and one vector at a time."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from rayrec.models.graph_embeddings import GELA, EmbeddingConfig
from rayrec.testing.logs import fold_of, sessions_of, walks
from tests.logs import batch_of, small_recipe

FOLD = fold_of(sessions_of(walks(50)), items=40)
CLICKS = [[1, 2, 3, 2, 4, 4], [7], [5, 6, 5, 6]]
DAYS = [45, 3, 20]


def model_of(name, **settings):
    torch.manual_seed(0)
    model = small_recipe(name, cosine=False, **settings).build(FOLD.catalogue.shape)
    model.observe(FOLD.train)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return model.eval().requires_grad_(False)


def check(model, plain):
    """`plain(row, clicks)` gives every item's score for one session."""
    batch = batch_of(CLICKS, days=DAYS)
    queries, refine = model(batch, batch.last)
    scores = queries[:, 0] @ model.items.weight.T + (refine(model.items.weight[None, None])[:, 0] if refine else 0)
    torch.testing.assert_close(scores, torch.stack([plain(*pair) for pair in enumerate(CLICKS)]), atol=1e-4, rtol=1e-4)


def weighted(logits, values):
    if not values:
        return 0
    return sum(weight * value for weight, value in zip(torch.stack(logits).softmax(0), values, strict=True))


def attention(query, keys, values, heads):
    width = len(query) // heads
    parts = [slice(head * width, (head + 1) * width) for head in range(heads)]
    return torch.cat(
        [weighted([query[p] @ key[p] / math.sqrt(width) for key in keys], [v[p] for v in values]) for p in parts]
    )


def neighbours(clicks, item):
    edges = set(itertools.pairwise(clicks))
    return [a for a, b in edges if b == item], [b for a, b in edges if a == item]


@pytest.mark.parametrize("additions", [False, True])
def test_sr_ian(additions):
    model = model_of("sr_ian", layers=2, interest_k=3, omega=0.7, positions=additions, attention_residual=additions)
    table = model.items.weight

    def node(clicks, item):
        means = [
            sum((model.gnn.messages(table[other]).chunk(2)[side] / len(others) for other in others), torch.zeros(16))
            for side, others in enumerate(neighbours(clicks, item))
        ]
        return model.gnn.cell(torch.cat(means), table[item])

    def pool(layer, rows):
        return [sum(layer.interests(row).softmax(0)[interest] * row for row in rows) for interest in range(3)]

    def plain(_, clicks):
        nodes = [node(clicks, item) for item in clicks]
        states = [h + model.ages.weight[len(clicks) - 1 - t] if additions else h for t, h in enumerate(nodes)]
        for layer, feed in zip(model.attentions, model.feed_forwards, strict=True):
            queries, keys, values = zip(*(layer.project(state).chunk(3) for state in states), strict=True)
            attended = [attention(query, pool(layer, keys), pool(layer, values), 2) for query in queries]
            attended = [f + state * additions for f, state in zip(attended, states, strict=True)]
            states = [feed.outer(F.gelu(feed.inner(f))) + f for f in attended]
        whole = weighted([model.importance(state)[0] for state in states], nodes)
        return table @ (0.7 * whole + 0.3 * nodes[-1])

    check(model, plain)


def test_gesp():
    model = model_of("gesp")

    def final_state(lstm, vectors):
        state = cell = torch.zeros(16)
        for vector in vectors:
            gates = lstm.weight_ih_l0 @ vector + lstm.bias_ih_l0 + lstm.weight_hh_l0 @ state + lstm.bias_hh_l0
            enter, forget, new, leave = gates.chunk(4)
            cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
            state = leave.sigmoid() * cell.tanh()
        return state

    def plain(_, clicks):
        vectors = [model.items.weight[item] for item in clicks]
        memories = [
            final_state(model.lstms[0], vectors),
            final_state(model.lstms[1], vectors[::-1]),
            sum(vectors) / len(vectors),
        ]
        return model.items.weight @ model.output(torch.cat(memories))

    check(model, plain)


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_gela(hops):
    model = GELA(EmbeddingConfig(dim=16, hops=hops, cosine=False), FOLD.catalogue.shape).eval()
    check(model, lambda _, clicks: model.items.weight @ sum(model.items.weight[item] for item in clicks[-hops:]))


def test_clgnn():
    model = model_of("clgnn", residual=False, positions=False)
    table, readout = model.items.weight, model.readout

    def node(clicks, item):
        merged = torch.zeros(16)
        for others in neighbours(clicks, item):
            logits = [F.leaky_relu(model.edge_weights @ (table[item] * table[other])) for other in others]
            merged += weighted(logits, [table[other] for other in others])
        return F.leaky_relu(model.update(torch.cat([table[item], merged])))

    def plain(_, clicks):
        nodes, last, layer = [node(clicks, item) for item in set(clicks)], node(clicks, clicks[-1]), readout.attention
        whole = sum(layer.weight(torch.sigmoid(layer.guide(last) + layer.key(state))) * state for state in nodes)
        return table @ readout.output(torch.cat([last, whole]))

    check(model, plain)


def test_clgnn_contrastive_loss():
    fixed, learned = (
        model_of("clgnn", temperature=0.5, delta=2),
        model_of("clgnn", temperature=0.5, contrastive="learned"),
    )

    def plain(model):
        vectors = [model.items.weight[item] for item in (1, 2, 5)]
        sums = [sum(torch.exp(F.cosine_similarity(one, other, 0) / 0.5) for other in vectors) for one in vectors]
        return -sum(torch.log(math.exp(1 / 0.5) / total) for total in sums) / 3

    items, s = torch.tensor([1, 2, 1, 5]), 4 * learned.uncertainty.tanh()
    torch.testing.assert_close(fixed.extra_loss(items), 2 * plain(fixed))
    torch.testing.assert_close(learned.extra_loss(items), torch.exp(-s) * plain(learned) + s)


def test_pg_dsasr():
    model = model_of("pg_dsasr", layers=2, event_residual=False)
    table, train = model.items.weight, FOLD.train

    def dual(layer, query, sources):
        outputs = []
        for part, memory, rows in zip(layer.query(query).chunk(2), layer.memories, sources, strict=True):
            outputs.append(attention(part, *zip(*(memory(row).chunk(2) for row in rows), strict=True), heads=2))
        return layer.output(torch.cat(outputs))

    def plain(row, clicks):
        earlier = [s for s in range(len(train)) if train.users[s] == row + 1 and s < DAYS[row]]  # session s is on day s
        past = [item for s in earlier for item in train.events.items[train.offsets[s] : train.offsets[s + 1]]][::-1][
            :20
        ]
        state = sum(0.9**age * table[item] for age, item in enumerate(past)) / sum(0.9**age for age in range(len(past)))
        prices = [model.prices.weight[1 + sum(edge < item + 1 for edge in model.price_levels.edges)] for item in clicks]
        below = []
        for t in range(1, len(clicks) + 1):
            query = model.query(torch.cat([model.users.weight[row + 1], state]))
            below.append(dual(model.layers[0], query, [[table[item] for item in clicks[:t]], prices[:t]]))
            state = model.cell(model.norm(dual(model.layers[1], query, [below, below]) + query), state)
        return table @ state

    check(model, plain)


@pytest.mark.parametrize("local_residual", [False, True])
def test_flida(local_residual):
    model = model_of("flida", layers=2, local_residual=local_residual)
    table, scorer = model.items.weight, model.scorer

    def convolve(vectors, t):
        window = [vectors[at] if at >= 0 else torch.zeros(16) for at in range(t - 2, t + 1)]
        sums = [
            sum(weight * vector for weight, vector in zip(one, window, strict=True))
            for one in model.convolution.filters
        ]
        return model.convolution.fuse(torch.cat(sums))

    def plain(row, clicks):
        date = model.dates.weight[min(DAYS[row], 39)]  # training has the days 0 to 39
        raw = [table[item] for item in clicks]
        local = [convolve(raw, t) for t in range(len(clicks))]
        states = [x + (near + date) * local_residual for x, near in zip(raw, local, strict=True)]
        for block in model.blocks:
            queries, keys = zip(*(block.attention.match(torch.cat([one, date])).chunk(2) for one in local), strict=True)
            values = [block.attention.value(x) for x in raw]
            mixed = [
                block.attention_norm(x + attention(queries[t], keys[: t + 1], values[: t + 1], 2))
                for t, x in enumerate(states)
            ]
            states = raw = local = [
                block.output_norm(x + block.feed_forward.outer(block.feed_forward.inner(x).relu())) for x in mixed
            ]
        keys, values = [scorer.key(x) for x in states], [scorer.value(x).repeat_interleave(8) / 8 for x in states]
        crossed = [attention(scorer.candidate(item) + scorer.date(date), keys, values, 2).sum() for item in table]
        return torch.stack(crossed) + table @ states[-1]

    check(model, plain)
