"""Training a fitted model further on a log's newest events, which may bring new items and users."""

from typing import NamedTuple

import numpy as np
import torch

from rayrec.data.catalogue import Catalogue
from rayrec.data.sessions import Sessions, offsets_of
from rayrec.data.text import MAX_FITTED_ITEMS, UNIT
from rayrec.models.base import Model, Network
from rayrec.models.item_encoder import ItemEncoder
from rayrec.models.recipe import Recipe
from rayrec.training.feeds import InMemory
from rayrec.training.optimizers import RowAdagrad
from rayrec.training.trainer import Trainer

EPOCHS, MIN_STEPS = 3, 8
LR_SHARE = 0.3  # of the recipe's rate for Adam
REPLAYED_PER_NEW, MIN_REPLAYED = 1, 8192  # older events that are mixed in, so that the model does not forget them


class Fitted(NamedTuple):
    model: Model
    catalogue: Catalogue


def can_continue(former: Catalogue, catalogue: Catalogue) -> bool:
    """A log that has gained or lost prices, times, attributes or event types needs a model with other parts."""
    before, now = former.shape, catalogue.shape
    if former.context.types.names != catalogue.context.types.names:
        return False
    return all(
        bool(getattr(before, part)) == bool(getattr(now, part)) for part in ("has_prices", "days", "attribute_width")
    )


def continued(
    recipe: Recipe, former: Fitted, sessions: Sessions, catalogue: Catalogue, since: int, device: torch.device
) -> Fitted:
    """A model of all the `sessions`, from one that has seen those before the time `since`. Counts are redone."""
    torch.manual_seed(recipe.seed)
    model = recipe.build(catalogue.shape)
    model.describe(catalogue)
    model.observe(sessions)
    if isinstance(model, Network):
        listed = former.catalogue.items.encode(catalogue.items.ids)
        # A cold item's row is zero, which no gradient can leave.
        items = np.where(former.catalogue.popularity[listed] == 0, -1, listed)
        users = former.catalogue.users.encode(catalogue.users.ids)
        _inherit(model, former.model, *(torch.from_numpy(places).long() for places in (items, users, listed)))
        model.items.begin_training(catalogue.popularity == 0, model.config.id_dropout)
        chosen = _new_and_replayed(sessions, since, model.config.max_length, recipe.seed)
        if len(chosen.targets()):
            _train(
                model.to(device), recipe, chosen, catalogue, np.where(items < 0, 0, former.catalogue.popularity[items])
            )
        model.to(device)
    return Fitted(model.eval(), catalogue)


@torch.no_grad()
def _inherit(model: Network, former: Model, items: torch.Tensor, users: torch.Tensor, listed: torch.Tensor) -> None:
    assert isinstance(former, Network)
    places = model.rows_in(former, items, users)
    for name, weight in model.named_parameters():
        learned = former.get_parameter(name).cpu()
        if name in places:
            is_known = places[name] >= 0
            weight[is_known] = learned[places[name][is_known]]
        elif weight is not model.items.projection:
            weight.copy_(learned)
    if model.items.projection is not None:
        _inherit_projection(model.items, former.items, items, listed)


def _inherit_projection(encoder: ItemEncoder, former: ItemEncoder, items: torch.Tensor, listed: torch.Tensor) -> None:
    """Each log's attribute vectors have axes of their own, so the projection is fitted to do what the former did.

    An item's own row takes up the difference, and its vector stays exactly as it was. `items` has the former places of
    those with a learned row, and `listed` those of the cold ones too.
    """
    assert encoder.projection is not None
    known, shared = torch.nonzero(items >= 0)[:, 0], torch.nonzero(listed >= 0)[:, 0]
    wanted, some = former.from_attributes().cpu()[listed], shared[torch.randperm(len(shared))[:MAX_FITTED_ITEMS]]
    inputs = encoder.attributes[some].double() / UNIT
    ridge = 1e-2 * torch.eye(inputs.shape[1])
    encoder.projection.copy_(torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ wanted[some].double()).T)
    encoder.weight[known] += (wanted - encoder.from_attributes())[known]
    encoder.weight[(items < 0) & encoder.attributes.any(1)] = 0


def _new_and_replayed(sessions: Sessions, since: int, window: int, seed: int) -> Sessions:
    """The events from `since` on with the window before them, and a random sample of the other sessions."""
    new_counts = np.diff(offsets_of(sessions.events.times >= since)[sessions.offsets])
    kept_counts = np.where(new_counts > 0, new_counts + window, 0)
    wanted, older = max(REPLAYED_PER_NEW * new_counts.sum(), MIN_REPLAYED), sessions.lengths[new_counts == 0].sum()
    is_replayed = np.random.default_rng([seed, len(sessions)]).random(len(sessions)) * older < wanted
    kept_counts = np.where(is_replayed & (new_counts == 0), sessions.lengths, kept_counts)
    firsts = np.repeat(sessions.offsets[1:] - kept_counts, sessions.lengths)
    return sessions.keeping(np.arange(len(firsts)) >= firsts)


def _train(model: Network, recipe: Recipe, sessions: Sessions, catalogue: Catalogue, seen: np.ndarray) -> None:
    """`seen` is how many events of each item the model has learned from."""
    train = recipe.train
    # Whatever the recipe: only Adagrad can be told that a row has already been learned.
    changes = {"lr": train.lr * LR_SHARE, "epochs": EPOCHS, "schedule": "linear", "table_optimizer": "adagrad"}
    config = train.model_copy(update=changes)
    model.items.requires_grad_(True)  # pre-trained vectors too, or new items would stay random
    feed = InMemory(sessions, model, train.batch_size, MIN_STEPS)
    feed.popularity = catalogue.popularity
    trainer = Trainer(model, feed, config, recipe.seed)
    _estimate_accumulators(trainer, feed, seen * train.epochs)
    trainer.finish()


def _estimate_accumulators(trainer: Trainer, feed: InMemory, item_updates: np.ndarray) -> None:
    """A bundle does not keep Adagrad's sums, and from zero its first step would overwrite every row that it touches.

    So each row starts from one step's mean squared gradient, times the updates that it has had.
    """
    trainer.begin_epoch()
    feed.batches.shuffle()
    _, gradients = trainer.gradients(feed.batches)
    for optimizer, table, (_, rows) in zip(
        trainer.optimizer.by_row, trainer.optimizer.tables, gradients.tables, strict=True
    ):
        assert isinstance(optimizer, RowAdagrad)
        per_target = rows.square().sum() / len(feed.batches.slots)
        updates = item_updates if table is trainer.model.items else item_updates.sum() / len(table.weight)
        optimizer.squares.copy_(per_target * torch.as_tensor(updates, device=rows.device))
