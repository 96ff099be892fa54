"""Bringing a run's winner up to date."""

import logging
from typing import Any

from rayrec.artifacts.run import Run
from rayrec.cluster.session import ray_session, require_shared
from rayrec.config.settings import Settings
from rayrec.data.preparation.cache import Preparation
from rayrec.storage import Location

logger = logging.getLogger(__name__)


def refresh_run(run: Run, settings: Settings, force: bool = False) -> dict[str, Any]:
    # The papers' rule for test sets would drop the very items that a refresh is for.
    data = settings.data.model_copy(update={"known_items_only": False})
    preparation = Preparation.check(data, Location.of(settings.storage))
    from rayrec.cluster.resources import Plan, cluster_nodes
    from rayrec.tune.stages import refresh, run_stage

    with ray_session(), run.exclusive():
        require_shared(run.folder)
        shards = preparation.shards()
        logger.info("Retraining the winner on %s", shards.summary.one_line())
        return run_stage(refresh, Plan.for_nodes(cluster_nodes(), settings.resources, 1), run, shards, settings, force)
