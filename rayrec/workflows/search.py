"""The main job, from checked settings to a finished run."""

import logging
import math
import time
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

from rayrec.artifacts.bundle import MANIFEST
from rayrec.artifacts.run import ATTRIBUTES, Record, Run, RunConfig, Source, leaders
from rayrec.cluster.session import ray_session, require_shared
from rayrec.config.settings import Settings
from rayrec.data.preparation.cache import Preparation
from rayrec.data.shards import Shards
from rayrec.data.streaming import sampled_fold
from rayrec.errors import Failure, InputError
from rayrec.models import PLUGINS, is_network, model_names, required_names
from rayrec.storage import Location
from rayrec.tune.identity import resumed, run_for, with_format_1_reading
from rayrec.tune.priors import Profile
from rayrec.tune.space import best_recipes, spaces_for
from rayrec.workflows.refresh import Refresh, cached_log, sweep_shards

if TYPE_CHECKING:
    from rayrec.tune.budget import Timetable
    from rayrec.tune.planner import Planner
    from rayrec.workflows.finalists import Choice

logger = logging.getLogger(__name__)
DEFAULT_TRIALS, TRIALS_PER_MODEL = 24, 3


class Search:
    """Making one checks the input, and needs no Ray. With `searched` off, it trains one configuration."""

    def __init__(self, selection: str, settings: Settings, searched: bool = True) -> None:
        self.selection, self.settings, self.searched = selection, settings, searched
        self.began = time.monotonic()
        self.spaces = spaces_for(model_names(selection), settings, searched)  # first, as it imports any plug-ins
        self.seeds = best_recipes(settings.search.seed_from) if settings.search.seed_from else []
        search, models = settings.search, len(required_names(selection))
        self.budget = search.trials or (
            math.inf if search.time_budget_s else max(DEFAULT_TRIALS, TRIALS_PER_MODEL * models)
        )
        if not any(space.ranges for space in self.spaces.values()):
            self.budget = len(self.spaces)
        if self.budget < models:
            raise InputError(f"search.trials={self.budget} is too few for {models} models: each needs a trial.")
        if settings.data.split == "none":
            raise InputError("data.split=none leaves nothing to validate on. Use temporal, last_days or leave_one_out.")
        self.storage = Location.of(settings.storage)
        self.earlier_reading = with_format_1_reading(settings, selection)
        self.preparation = Preparation.check((self.earlier_reading or settings).data, self.storage)

    def finish(self) -> Run:
        """Prepare, search, refit, test, catch up and report, skipping whatever an earlier attempt has done."""
        with ray_session():
            require_shared(self.storage)
            run, config, shards = self._find_run()
            logger.info("Data: %s\nRun: %s", shards.summary.one_line(), run.folder)
            with run.exclusive():
                config = resumed(run, config, self.selection) if run.exists() else self._for_the_log(config, shards)
                run.begin(config)
                self.settings = config.settings
                self.spaces = {
                    name: self.spaces[name].as_in(stored).seeded(self.seeds) for name, stored in config.spaces.items()
                }
                run.update_summary(status="running", metric=self.settings.search.metric)
                status = "failed"
                try:
                    self._work_on(run, shards)
                    status = "finished"
                except KeyboardInterrupt:
                    status = "interrupted"
                    raise
                finally:
                    run.update_summary(status=status, trials=_counts(run.records()))
        sweep_shards(self.storage)
        return run

    def _find_run(self) -> tuple[Run, RunConfig, Shards]:
        settings, shards = self.earlier_reading or self.settings, self.preparation.shards()
        config = RunConfig(
            settings=settings,
            spaces={name: space.stored() for name, space in self.spaces.items()},
            fingerprint=shards.summary.fingerprint,
            split_fingerprint=shards.summary.split_fingerprint,
        )
        run = run_for(config, self.selection)
        if self.earlier_reading and not run.exists():  # the log has changed, so this is a new search
            self.earlier_reading, self.preparation = None, Preparation.check(self.settings.data, self.storage)
            return self._find_run()
        return run, config, shards

    def _for_the_log(self, config: RunConfig, shards: Shards) -> RunConfig:
        """A new run's spaces follow from the part of the log that its trials learn from."""
        if not any(space.ranges for space in self.spaces.values()):
            return config
        log = Profile.of(sampled_fold(shards.without("test"), "valid", self.settings.eval))
        names = list(dict.fromkeys([*self._named(), *log.order(list(self.spaces))]))
        spaces = spaces_for(names, self.settings, self.searched, log)
        return config.model_copy(update={"spaces": {name: space.stored() for name, space in spaces.items()}})

    def _named(self) -> list[str]:
        """The models that the user named or wrote, which do not wait their turn in a group."""
        words = self.selection.replace(" ", "").split(",")
        return [name for name in self.spaces if name in words or name in PLUGINS]

    def _work_on(self, run: Run, shards: Shards) -> None:
        from rayrec.tune.report import write_report  # these import Ray, which a typo should not wait for
        from rayrec.tune.search import run_plan
        from rayrec.workflows.finalists import choose, gain_over_defaults

        planner = self._planner(run, shards)
        run_plan(run, planner, shards)
        records = run.records()
        if not leaders(records):
            raise Failure(f"All {len(records)} trials failed. The first cause: {records[0].error}")
        choice = choose(run, records, shards, planner.timetable)
        winner = next(record for record in records if record.name == choice.winner)
        self._finish_winner(run, winner, choice, shards, planner.timetable)
        summary = run.update_summary(
            data=shards.summary.model_dump(exclude={"files", "format"}),
            leaderboard=[self._winner(record) | {"score": record.score} for record in leaders(records)],
            gain_over_defaults=gain_over_defaults(choice, records),
        )
        write_report(run, summary | {"trials": _counts(records)}, self.spaces, records)

    def _planner(self, run: Run, shards: Shards) -> "Planner":
        from rayrec.tune.budget import Timetable
        from rayrec.tune.planner import Planner

        settings, records = self.settings, run.records()
        timetable = Timetable.resuming(settings, shards.summary.queries, records, self.began, self.searched)
        required = self._named() if self.budget == math.inf else required_names(self.selection)
        required = required if self.searched else list(self.spaces)
        has_network = any(is_network(name) for name in self.spaces)
        compares = has_network and bool(shards.summary.attributes) and ATTRIBUTES not in settings.pins()
        return Planner(self.spaces, settings, timetable, self.budget, required, compares, records)

    def _finish_winner(
        self, run: Run, winner: Record, choice: "Choice", shards: Shards, timetable: "Timetable"
    ) -> None:
        from rayrec.tune.stages import run_stage
        from rayrec.workflows.refit import refit_and_test
        from rayrec.workflows.updating import catch_up_with_test

        settings, fingerprint = self.settings, shards.summary.fingerprint
        if run.summary().get("trial") != winner.name:
            logger.info("%s wins on validation. Refitting and testing it%s.", winner.name, timetable.what_is_left())
            finalist, uses_earlier_fold = choice.finalist(winner.name), timetable.has_earlier_fold(winner)
            work = partial(refit_and_test, run, winner, finalist, uses_earlier_fold, shards)
            tested = run_stage("refit_and_test", work, settings, shards, "test")
            _retire_live(run)
            run.update_summary(**self._winner(winner), **tested, test_reads=run.summary()["test_reads"] + 1)
            (run.folder / "scratch").remove()
        if (run.folder / "live" / MANIFEST).exists():
            return
        newest = run.current_source()  # which a former winner may have been refreshed with
        if newest and newest != run.sources().get(fingerprint):
            if refreshed := cached_log(newest, self.storage):
                Refresh(run, settings, force=True).learn("best", refreshed)
                return
            logger.warning("The shards of the last refresh are gone. Refresh the run again, with the whole log.")
        run.add_source(
            fingerprint, Source(data=settings.data, files_fingerprint=fingerprint, shards=shards.folder.name)
        )
        if not settings.data.test_path:
            logger.info("Bringing the tested model up to date with the newest events%s.", timetable.what_is_left())
            run_stage("catch_up", partial(catch_up_with_test, run, shards), settings, shards, None)

    def _winner(self, record: Record) -> dict[str, Any]:
        recipe = self.spaces[record.model].recipe(record.point)
        described = {
            "params": recipe.model.model_dump(),
            "train": recipe.train.model_dump(),
            "epochs": record.best_epoch,
        }
        return {"model": record.model, "trial": record.name, "valid": record.valid} | described


def _retire_live(run: Run) -> None:
    """A refreshed bundle of the former winner must not hide the new one."""
    if (source := run.current_source()) and (run.folder / "live" / MANIFEST).exists():
        # It becomes the newest, ahead of any that a rollback rejected.
        run.add_source(next(key for key, one in run.sources().items() if one == source), source)
    run.archive("live")
    (run.folder / "live" / MANIFEST).remove()
    (run.folder / "live").remove()


def _counts(records: list[Record]) -> dict[str, int]:
    states = Counter(record.state for record in records)
    return {state: states[state] for state in ("completed", "pruned", "failed")}
