"""What the other party will read of this party's program, worked out at home."""

import re
from typing import Any

from orchestrator.confined.extras import require_extra
from orchestrator.confined.redaction import LIKE_A_MARKER
from orchestrator.party.sources import Source
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.index import redacted_copy, require_small
from orchestrator.protocol.slots import Program
from orchestrator.review.book import program_digest
from orchestrator.review.files import indexed
from orchestrator.storage.files import place_in, replacing
from orchestrator.storage.workspace import Workspace

_VIOLATIONS_QUOTED = 3


def shown_facts(program: Program, code: Source, workspace: Workspace) -> dict[str, Any]:
    if program.shown == "redacted":
        return _redact(program, code, workspace)
    if program.shown == "sealed":
        return {}
    for file in code.files:
        if file.name.endswith(".py") and LIKE_A_MARKER.search(file.path.read_text("latin-1")):
            problem = f"{file.name} marks lines as hidden, but the plan shows all of the program"
            advice = 'Agree on shown = "redacted", or remove the markers.'
            raise BadInput("markers_in_open_program", problem, advice)
    return {
        "shown_to_other_party": [file.name for file in code.files],
        "program_digest": program_digest([indexed(file.name, file.path) for file in code.files]),
    }


def _redact(program: Program, code: Source, workspace: Workspace) -> dict[str, Any]:
    require_extra("syft", "a redacted program", "syft_restrict")
    from orchestrator.confined.redaction.checker import check_program, hidden_definitions

    try:
        require_small([file.size for file in code.files])
    except Refused as refusal:
        raise BadInput(refusal.reason, refusal.message, refusal.advice) from None
    sources = {file.name: file.path.read_bytes() for file in code.files}
    verdict = check_program(sources, program.allow)
    listing = "".join(f"{violation}\n" for violation in verdict.violations)
    listed_in = workspace.write("violations.txt", listing.encode())
    if verdict.violations:
        quoted = "; ".join(map(str, verdict.violations[:_VIOLATIONS_QUOTED]))
        if (more := len(verdict.violations) - _VIOLATIONS_QUOTED) > 0:
            quoted += f"; and {more} more"
        problem = f"the program cannot be shown redacted: {quoted}"
        advice = f"All are listed in {listed_in}. docs/how-to/programs.md explains each rule."
        raise BadInput("redaction_refused", problem, advice)
    listed_in.unlink()
    copy, files = redacted_copy(sources, verdict, salt="0" * 64)
    with replacing(folder := workspace.folder / "shown") as draft:
        for name, data in files.items():
            place_in(draft, name).write_bytes(data)
    words = {word for data in files.values() for word in re.findall(r"\w+", data.decode())}
    return {
        "shown_to_other_party": [
            f"{name} (but for {len(hidden)} hidden lines)" if hidden else name
            for name, hidden in zip(files, copy.hidden_lines, strict=True)
        ],
        "program_digest": program_digest(copy.index.files),
        "redacted_copy": str(folder),
        "hidden_names_in_visible_text": sorted(hidden_definitions(sources, verdict) & words),
    }
