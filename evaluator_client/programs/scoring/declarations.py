"""Metrics as a plan declares them, and whether a plan suits a stock program."""

from collections.abc import Collection
from typing import Any

from orchestrator.confined.program import ProgramContext
from orchestrator.protocol.errors import BadInput

_EXAMPLES_SHOWN = 24


def share(name: str, step: str = "0.001") -> dict[str, Any]:
    return {"name": name, "range": {"min": "0", "max": "1", "step": step}}


def count(name: str, most: int) -> dict[str, Any]:
    return {"name": name, "range": {"min": "0", "max": str(most), "step": "1"}}


def check_plan(program: str, context: ProgramContext, offered: Collection[str]) -> None:
    if "generate" not in context.calls:
        raise BadInput(
            "call_not_offered",
            f"{program} needs the call generate, which the plan's model does not offer",
            "Add it to the plan's calls.",
        )
    if unknown := [name for name in context.metrics if name not in offered]:
        more = ", and so on" if len(offered) > _EXAMPLES_SHOWN else ""
        raise BadInput(
            "unknown_metric",
            f"the plan releases {', '.join(unknown)}, which {program} does not compute",
            f"Choose from {', '.join(list(offered)[:_EXAMPLES_SHOWN])}{more}.",
        )


def check_counts_fit(items: int, max_items: int, context: ProgramContext) -> None:
    """A count above its grid would come back empty, after the run has been paid for."""
    if items > max_items and "items" in context.metrics:
        raise BadInput(
            "too_many_items",
            f"there are {items:,} items, and the plan's counts stop at {max_items:,}",
            f"Write the plan again with --eval-setting max_items={items} or more.",
        )
