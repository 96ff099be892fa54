"""Where and how an application is served."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from rayrec.config.base import Config, Name


class ServeConfig(Config):
    host: str = "127.0.0.1"
    """Any address but loopback needs `RAYREC_API_KEY` or `serve.public=true`."""
    port: Annotated[int, Field(ge=1, le=65535)] = 8000
    """The HTTP port."""
    public: bool = False
    """Serve beyond loopback with no API key. It is never taken from a run or an earlier release."""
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
    cpus: PositiveFloat = 0.5
    """CPUs that a replica reserves beyond loopback. It computes on one thread."""
    gpus: Annotated[float, Field(ge=0, le=1)] = 0
    """Share of a GPU for a replica."""
    follow: bool = False
    """Let replicas load the run's current model whenever it changes, with no command on their cluster."""
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    """Give the new release this share of users, beside the current one. It counts only on the command itself."""
    log_days: Annotated[int, Field(ge=0, le=36_500)] = 30
    """How long served lists and events are kept. With 0, none are logged."""

    @model_validator(mode="after")
    def _bounds_are_ordered(self) -> Self:
        if self.max_replicas and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas is below min_replicas.")
        return self
