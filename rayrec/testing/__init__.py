"""The contract that every model keeps, for testing one of your own: `check_model("my_model")`."""

from rayrec.testing.contract import check_model, checks_for
from rayrec.testing.subject import Subject

__all__ = ["Subject", "check_model", "checks_for"]
