"""All settings of a command."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from rayrec.config.base import Config, Name
from rayrec.config.data import DataConfig
from rayrec.config.evaluation import METRICS, EvalConfig
from rayrec.config.plugins import RegisteredModels
from rayrec.config.serving import ServeConfig
from rayrec.errors import unknown


class SearchConfig(Config):
    trials: PositiveInt | None = None
    """Trials for all models together. By default 24, or 3 a model if that is more; with a time budget, no limit."""
    time_budget_s: PositiveFloat | None = None
    """Seconds for the whole command, over all resumes. One trial is finished and tested however short it is."""
    metric: str = "mrr@20"
    """What to maximise on validation: `recall`, `mrr` or `ndcg`, at 1, 5, 10 or 20."""
    sampler: Literal["tpe", "random"] = "tpe"
    """`tpe` takes guesses, neighbours of the best point and Optuna's TPE in turn. `random` draws evenly."""
    prune: bool = True
    """Let ASHA stop weak trials early."""
    default_first: bool = True
    """Make each model's first trial its default configuration."""
    concurrency: PositiveInt | None = None
    """Trials that run or wait at once. By default, what the cluster can run, or twice that while it can grow."""
    max_answer_ms: PositiveFloat | None = None
    """The longest that ranking a lone request may take on one CPU thread, on average. It rules out slower models."""
    seed_from: str | None = None
    """An earlier run, perhaps of another log, whose best settings are tried first."""
    space: dict[str, Any] = {}
    """[Your own ranges](search.md#your-own-ranges), such as `search.space.model.dim=[64,128]`."""
    space_path: str | None = None
    """A YAML file of the same. `search.space` overrides it."""

    @field_validator("metric")
    @classmethod
    def _is_known(cls, metric: str) -> str:
        if metric.lower() not in METRICS:
            raise unknown("metric", metric, METRICS)
        return metric.lower()


class ResourceConfig(Config):
    cpus: PositiveFloat | None = None
    """CPUs, and threads, for a trial. By default the CPUs that are free are shared out among the trials."""
    gpus: Annotated[float, Field(ge=0, le=1)] | None = None
    """Share of a GPU for a trial. Where the cluster has or can add GPUs, a quarter, or one for each worker."""
    workers: PositiveInt | None = None
    """Processes that train one model together, streaming the shards. `cpus` and `gpus` are then for each."""
    wait_s: PositiveFloat = 1800
    """How long to wait for nodes, or for resources that others hold."""
    device: Literal["auto", "cpu"] = "auto"
    """`auto` computes on the GPU that Ray assigned, and fails if torch cannot use it. `cpu` suits logical GPUs."""

    @model_validator(mode="after")
    def _workers_share_no_gpu(self) -> Self:
        if (self.workers or 1) > 1 and 0 < (self.gpus or 0) < 1 and self.device != "cpu":
            raise ValueError("Several workers need a whole GPU each, as NCCL refuses two on one card.")
        return self


class RerankConfig(Config):
    enabled: bool = True
    """Try the second stage. It is kept only if held-out validation sessions show a gain."""


class RetrievalConfig(Config):
    method: Literal["auto", "exact", "approximate"] = "auto"
    """`auto` gives a large catalogue an index, if that is quicker and finds 99% of the exact top 20."""


def default_storage() -> str:
    return os.environ.get("RAYREC_STORAGE") or str(Path.home() / "rayrec-runs")


class Settings(Config):
    data: DataConfig = DataConfig()
    eval: EvalConfig = EvalConfig()
    search: SearchConfig = SearchConfig()
    resources: ResourceConfig = ResourceConfig()
    rerank: RerankConfig = RerankConfig()
    retrieval: RetrievalConfig = RetrievalConfig()
    serve: ServeConfig = ServeConfig()
    model: dict[str, Any] = {}
    """Pinned model settings, which leave the search. Each model checks its own."""
    train: dict[str, Any] = {}
    """Pinned training settings."""
    preset: Literal["default", "paper"] = "default"
    """`paper` takes the paper's settings, optimiser and loss."""
    seed: Annotated[NonNegativeInt, Field(lt=2**31)] = 0
    """Seeds the sampler, the weights and the batches."""
    storage: str = Field(default_factory=default_storage, min_length=1)
    """A folder or URI for shards and runs: `$RAYREC_STORAGE`, or else `~/rayrec-runs`."""
    name: Name | None = None
    """The run's folder in `storage`. By default the models and a hash of the data and settings, budget aside."""
    deploy: bool = False
    """Refresh the winner on every event and serve it."""
    plugins: list[Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")]] = []
    """Modules that register [your own models](models.md#your-own-models), beside those in `$RAYREC_PLUGINS`."""

    def __getstate__(self) -> dict[Any, Any]:
        """Settings reach every process that trains, so the user's models travel with them."""
        return super().__getstate__() | {"models": RegisteredModels()}

    def pins(self) -> dict[str, Any]:
        sections = {"model": self.model, "train": self.train}
        return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
