"""Every model can go on learning, in a catalogue that has changed."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from rayrec.data.catalogue import Vocabulary
from rayrec.data.sessions import DAY
from rayrec.devices import CPU
from rayrec.models import MODELS
from rayrec.testing.logs import fitted, fold_of, sessions_of, walks
from rayrec.training.continuing import Fitted, continued
from tests.logs import ranks, small_recipe

OLD, NEW = walks(300, items=30), [30 + walk for walk in walks(500, items=10, seed=1)]
EARLIER = fold_of(sessions_of(OLD, days=np.arange(300) // 100), items=30, held_out=0)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("popular", "recent")])
def test_new_items_are_learned_and_the_old_ones_stay_known(name):
    recipe = small_recipe(name, train_epochs=2, train_batch_size=128)
    # The later log numbers the same ids backwards.
    clicks = [39 - walk for walk in OLD + NEW + OLD[:50] + NEW[:50]]
    later = fold_of(sessions_of(clicks, days=np.arange(900) // 100), items=40, held_out=1 / 9)
    catalogue = replace(later.catalogue, items=Vocabulary(pa.array([f"i{39 - item}" for item in range(40)])))
    former = Fitted(fitted(recipe, EARLIER), EARLIER.catalogue)
    found, is_new = (
        ranks(continued(recipe, former, later.train, catalogue, 3 * DAY, CPU).model, later) <= 5,
        later.held_out.targets < 10,
    )
    assert found[~is_new].mean() > 0.8  # chance is 0.125
    assert found[is_new].mean() > 0.5
