"""What every model must do. Each check raises if it does not."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rayrec.artifacts.bundle import Bundle
from rayrec.data.batch import Batch
from rayrec.devices import CPU
from rayrec.evaluation.ranks import rank_targets
from rayrec.models import model_class
from rayrec.models.base import Network
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.testing.logs import fitted, fold_of, histories_of, sessions_of, untrained, walks
from rayrec.testing.subject import Subject

Check = Callable[[Subject], None]
CLICKS = [[3], [5, 6, 5, 7], [1, 2], [*range(30)], [9, 9, 9]]
FUTURES = [1, 2, 3, 4, 5], [1, 2, 3, 30, 20]


def check_model(name: str, settings: Mapping[str, Any] | None = None) -> None:
    """Run every check on a small configuration of a registered model, changed by keys such as `model.layers`."""
    subject = Subject(name, settings or {})
    for check in checks_for(name):
        check(subject)


def checks_for(name: str) -> list[Check]:
    model = model_class(name)
    checks: list[Check] = [learns_a_planted_pattern, ignores_batch_and_padding, ignores_later_events, survives_saving]
    if not issubclass(model, Network):
        return checks
    checks += [reads_only_the_window, gives_every_parameter_a_gradient, follows_its_seed, stays_on_the_device]
    return [trains_all_positions_without_later_events, *checks] if model.causal else checks


def learns_a_planted_pattern(subject: Subject) -> None:
    pipeline = Pipeline(subject.model, subject.fold.catalogue.popularity)
    found = np.mean(rank_targets(pipeline, subject.fold.held_out, Filter()) <= 5)
    assert found > 0.9, f"Only {found:.0%} of the targets are among the best 5. Chance is 12%."


def ignores_batch_and_padding(subject: Subject) -> None:
    histories = histories_of(CLICKS)
    together = subject.scores(histories)
    alone = np.concatenate([subject.scores(histories[row : row + 1]) for row in range(len(CLICKS))])
    assert np.isfinite(together).all(), "Some scores are not finite."
    np.testing.assert_allclose(together, alone, atol=1e-4, err_msg="Scores depend on the batch or on its padding.")


def ignores_later_events(subject: Subject) -> None:
    first, second = (subject.scores(sessions_of([clicks]).before(np.array([1, 2, 3]))) for clicks in FUTURES)
    np.testing.assert_array_equal(first, second, err_msg="A later event changes an earlier prediction.")


def survives_saving(subject: Subject) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Bundle(subject.recipe(), subject.fold.catalogue, subject.model).save(Location.of(folder))
        loaded = Bundle.load(Location.of(folder)).model
    before, after = (subject.scores(histories_of(CLICKS), model) for model in (subject.model, loaded))
    np.testing.assert_array_equal(before, after, err_msg="Some state is neither a parameter nor a buffer.")


def reads_only_the_window(subject: Subject) -> None:
    window = subject.model.config.max_length
    whole = histories_of([[event % 30 for event in range(window + 20)]])
    whole = replace(whole, users=np.zeros_like(whole.users))  # a user's earlier sessions depend on when this one began
    first, second = (subject.scores(one) for one in (whole, replace(whole, starts=whole.stops - window)))
    np.testing.assert_allclose(first, second, atol=1e-5, err_msg="Events before `max_length` change the scores.")


def trains_all_positions_without_later_events(subject: Subject) -> None:
    def outputs(clicks: list[int]) -> torch.Tensor:
        batch = Batch.of(histories_of([clicks]), np.arange(len(clicks))[None], CPU)
        queries, refine = subject.model(batch, batch.positions)
        return torch.cat([queries, refine(torch.eye(queries.shape[-1])[None, None])], -1) if refine else queries

    first, second = map(outputs, FUTURES)
    assert torch.allclose(first[:, :3], second[:, :3], atol=1e-5), "A position of a causal model sees later events."
    assert not torch.allclose(first[:, 3:], second[:, 3:]), "A position does not see its own event."


def gives_every_parameter_a_gradient(subject: Subject) -> None:
    branching = np.random.default_rng(0).integers(6, size=(400, 6)).tolist()
    trainer, feed = untrained(subject.recipe(), fold_of(sessions_of(branching)))
    trainer.objective(feed.batches.draw()).backward()
    learned = {key: weight.grad for key, weight in trainer.model.named_parameters() if weight.requires_grad}
    idle = [key for key, gradient in learned.items() if gradient is None or not gradient.any()]
    assert not idle, f"These parameters get no gradient: {', '.join(idle)}."


def follows_its_seed(subject: Subject) -> None:
    fold, brief = fold_of(sessions_of(walks(5))), {"train.epochs": 1}
    first, again, other = (fitted(subject.recipe(brief, seed), fold).state_dict() for seed in (0, 0, 1))
    torch.testing.assert_close(first, again, rtol=0, atol=0, equal_nan=True)
    assert not torch.equal(first["items.weight"], other["items.weight"]), "Another seed gives the same weights."


def stays_on_the_device(subject: Subject) -> None:
    """Torch's meta device has shapes and no values, so a read by the host fails, as does a shape that needs values."""
    trainer, feed = untrained(subject.recipe(), subject.fold, torch.device("meta"))
    try:
        trainer.gradients(feed.batches)
    except (RuntimeError, NotImplementedError) as error:
        raise AssertionError("A training step reads a tensor's values, or makes a tensor on the host.") from error
