"""The evaluator's command and Python API. The image has this file, but not `Evaluator`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evaluator_client.evaluator import Evaluator

__all__ = ["Evaluator"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("evaluator_client.evaluator").Evaluator
