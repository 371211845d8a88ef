"""The evaluator's command and Python API."""

from typing import TYPE_CHECKING

from orchestrator.lazy import exports

if TYPE_CHECKING:
    from evaluator_client.evaluator import Evaluator

__all__ = ["Evaluator"]

__getattr__ = exports(__name__, {"evaluator_client.evaluator": ["Evaluator"]})
