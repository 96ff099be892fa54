"""The base of every settings class."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from rayrec.errors import InputError, unknown

Share = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(pattern=r"^\w[\w .+=,-]*$", max_length=100)]
DropRate = Annotated[float, Field(ge=0, le=0.95)]


class Config(BaseModel):
    """Frozen settings in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise unknown("setting", key, cls.model_fields)
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Validate `values`, which the user knows as `section.KEY`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(explain(error, section)) from None


def explain(error: ValidationError, section: str = "") -> str:
    """The first problem of a failed validation, as one sentence that names its field."""
    problem = error.errors()[0]
    key = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    else:
        message = f"{problem['msg']}, got {problem['input']!r:.60}."
    return f"{key}: {message}" if key else message
