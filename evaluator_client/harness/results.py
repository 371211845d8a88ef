"""A harness's results, and the names by which a plan can release them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

from orchestrator.confined.program import Generation

NOT_ASKED = ("errors", "too_long")
# These fail whatever a scorer would make of them. A blank reply is still marked.
NO_ANSWER = (*NOT_ASKED, "unfinished")
UNANSWERED = (*NO_ANSWER, "blank")
# The evaluator's own task or scorer failed, which is no fault of the model's.
SCORER_ERRORS = "scorer_errors"
_COUNTS = (*UNANSWERED, "truncated", SCORER_ERRORS)


def trouble_with(reply: Generation) -> str | None:
    """The count that a reply adds to, if any."""
    if failure := {"error": "errors", "too_long": "too_long"}.get(reply.stop_reason):
        return failure
    if reply.is_unfinished_thought:
        return "unfinished"
    if not (reply.text.strip() or reply.tool_calls):
        return "blank"
    return "truncated" if reply.stop_reason == "length" else None


@dataclass
class Results:
    """A key of `metrics` is a path: the task, what qualifies the metric, and the metric.

    `items` counts each epoch. `samples` does not, and has lm-eval's groups as well as tasks.
    """

    items: dict[str, int] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)
    metrics: dict[tuple[str, ...], float] = field(default_factory=dict)
    troubles: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def named(self, wanted: Sequence[str]) -> dict[str, float]:
        """Every number under its full name, and under each wanted name that means it alone."""
        meanings = defaultdict(list)
        for path in self.metrics:
            for size in range(len(path)):
                for qualifiers in combinations(path[:-1], size):
                    meanings[_name((*qualifiers, path[-1]))].append(path)
        meant = {name: meanings[name][0] for name in wanted if len(meanings[name]) == 1}
        paths = meant | {_name(path): path for path in self.metrics}
        scores = {name: self.metrics[path] for name, path in paths.items()}
        # What an interval rests on. Without a task's name, it is the smallest that is released.
        released = [self.samples[path[0]] for path in meant.values()]
        samples = min(released, default=sum(self.samples[task] for task in self.items))
        items = sum(self.items.values())
        return scores | {
            "samples": samples,
            **{_name((task, "samples")): size for task, size in self.samples.items()},
            "items": items,
            **{name: self.troubles[name] for name in _COUNTS},
            "unanswered": sum(self.troubles[name] for name in UNANSWERED) / items,
            "unscored": self.troubles[SCORER_ERRORS] / items,
        }

    def lacking(self, wanted: Sequence[str]) -> list[str]:
        """The wanted names that mean no number, or more than one."""
        named = self.named(wanted)
        return [name for name in wanted if name not in named]


def _name(path: tuple[str, ...]) -> str:
    name = re.sub(r"[^A-Za-z0-9_./-]", "_", "/".join(path))
    return name if name[:1].isalpha() else f"m{name}"
