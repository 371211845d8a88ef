"""An arbiter's public keys, as the table that goes into a plan."""

from pathlib import Path

from orchestrator.plan import toml_text
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.limits import KIB
from orchestrator.protocol.parties import Arbiter
from orchestrator.storage.files import parse_toml, read_text, write_new_file
from orchestrator.storage.stored import version_line, without_version_line


def arbiter_table(arbiter: Arbiter) -> str:
    return toml_text.table("arbiter", arbiter.model_dump())


def write_arbiter(path: Path, arbiter: Arbiter) -> None:
    text = version_line(Format.ARBITER) + arbiter_table(arbiter)
    write_new_file(path, text.encode(), private=False)


def read_arbiter(path: Path) -> Arbiter:
    text = read_text(path, "the arbiter's keys", 64 * KIB)
    text = without_version_line(Format.ARBITER, text, path)
    try:
        return Arbiter.model_validate(parse_toml(text, str(path))["arbiter"])
    except (ValueError, KeyError):
        advice = "Pass the file that the arbiter's `blindeval case arbiter` wrote, unchanged."
        raise BadInput("bad_arbiter", f"{path} does not hold an arbiter's keys", advice) from None
