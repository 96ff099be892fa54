"""All settings of a command."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from rayrec.config.base import Config
from rayrec.config.data import DataConfig
from rayrec.config.evaluation import METRICS, EvalConfig
from rayrec.errors import unknown

Name = Annotated[str, Field(pattern=r"^\w[\w .+=,-]*$", max_length=100)]


class SearchConfig(Config):
    trials: PositiveInt | None = None
    """Trials for all models together. By default 24, or 3 a model if that is more; with a time budget, no limit."""
    time_budget_s: PositiveFloat | None = None
    """Seconds of searching, over all resumes. Every model still finishes one trial."""
    metric: str = "mrr@20"
    """What to maximise on validation: `recall`, `mrr` or `ndcg`, at 1, 5, 10 or 20."""
    sampler: Literal["tpe", "random"] = "tpe"
    """Optuna's sampler."""
    prune: bool = True
    """Let ASHA stop weak trials early."""
    default_first: bool = True
    """Make each model's first trial its default configuration."""
    concurrency: PositiveInt | None = None
    """Trials that run or wait at once. Waiting trials make an autoscaler add nodes."""

    @field_validator("metric")
    @classmethod
    def _is_known(cls, metric: str) -> str:
        if metric.lower() not in METRICS:
            raise unknown("metric", metric, METRICS)
        return metric.lower()


class ResourceConfig(Config):
    cpus: PositiveFloat | None = None
    """CPUs, and threads, for a trial. By default the cluster's CPUs are shared out among the trials."""
    gpus: Annotated[float, Field(ge=0, le=1)] | None = None
    """Share of a GPU for a trial. By default a quarter where the cluster has or can add GPUs."""


class RerankConfig(Config):
    enabled: bool = True
    """Try the second stage. It is kept only if held-out validation sessions show a gain."""


class ServeConfig(Config):
    host: str = "127.0.0.1"
    """Any address but loopback needs `RAYREC_API_KEY` or `serve.public=true`."""
    port: Annotated[int, Field(ge=1, le=65535)] = 8000
    """The HTTP port."""
    public: bool = False
    """Serve beyond loopback with no API key."""
    app: Name = "rayrec"
    """The Serve application's name. Deploying replaces only the application of this name."""
    route: Annotated[str, Field(pattern=r"^/([\w-]+(/[\w-]+)*)?$")] = "/"
    """The prefix of all its paths."""
    min_replicas: PositiveInt = 1
    """The autoscaler's lower bound."""
    max_replicas: PositiveInt | None = None
    """Its upper bound; by default half of the cluster's CPUs, and at least `min_replicas`."""
    downscale_delay_s: NonNegativeFloat = 300
    """How long load must stay low before a replica is removed."""
    gpus: Annotated[float, Field(ge=0, le=1)] = 0
    """Share of a GPU for a replica."""

    @model_validator(mode="after")
    def _bounds_are_ordered(self) -> Self:
        if self.max_replicas and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas is below min_replicas.")
        return self


def default_storage() -> str:
    return os.environ.get("RAYREC_STORAGE") or str(Path.home() / "rayrec-runs")


class Settings(Config):
    data: DataConfig = DataConfig()
    eval: EvalConfig = EvalConfig()
    search: SearchConfig = SearchConfig()
    resources: ResourceConfig = ResourceConfig()
    rerank: RerankConfig = RerankConfig()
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

    def pins(self) -> dict[str, Any]:
        sections = {"model": self.model, "train": self.train}
        return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
