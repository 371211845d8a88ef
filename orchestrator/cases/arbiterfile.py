"""An arbiter's public keys, as the table that goes into a plan."""

import json
import tomllib
from pathlib import Path

from orchestrator.files import read_text
from orchestrator.protocol.arbiter import Arbiter
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import KIB


def arbiter_table(arbiter: Arbiter) -> str:
    fields = arbiter.model_dump().items()
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in fields)
    return "[arbiter]\n" + "".join(lines)


def read_arbiter(path: Path) -> Arbiter:
    text = read_text(path, "the arbiter's keys", 64 * KIB)
    try:
        return Arbiter.model_validate(tomllib.loads(text)["arbiter"])
    except (ValueError, KeyError, RecursionError):
        advice = "Pass the file that the arbiter's `blindeval case arbiter` wrote, unchanged."
        raise BadInput("bad_arbiter", f"{path} does not hold an arbiter's keys", advice) from None
