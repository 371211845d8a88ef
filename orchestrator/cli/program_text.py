"""Prints the other party's program: its listing, and then its source or what has changed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from orchestrator.cli.output import Output
from orchestrator.review.program import ShownProgram

_FILES_LISTED = 50
_LINES_UNASKED = 2000
_TAB = 8
_ON_OTHER_TERMS = (
    "but not with hidden lines by this author under this allow-list. `review --full` prints it."
)


def listing(program: ShownProgram) -> Iterator[tuple[str, str | None]]:
    """Each line with its colour."""
    files = program.files
    if program.folder is None:
        yield f"It is unmodified {program.stock}. This installation's copy has these files:", None
    else:
        yield (
            f"Program {program.digest[:16]} has {len(files):,} file(s), in {program.folder}:",
            None,
        )
    for file in files[:_FILES_LISTED]:
        hidden = f", {len(file.hidden_lines):,} lines hidden" if file.hidden_lines else ""
        imports = f" imports {', '.join(file.imports)}" if file.imports else ""
        yield f"  {file.name} ({file.entry.size:,} bytes{hidden}){imports}", None
    if len(files) > _FILES_LISTED:
        yield f"  and {len(files) - _FILES_LISTED:,} more, which --json lists", None
    warnings = [f"Warning: {file.name} {each}." for file in files for each in file.warnings]
    for warning in warnings[:_FILES_LISTED]:
        yield warning, "yellow"
    if len(warnings) > _FILES_LISTED:
        yield f"And {len(warnings) - _FILES_LISTED:,} more warnings, which --json lists.", "yellow"
    if program.stock and program.folder:
        yield f"It is an unmodified copy of {program.stock}.", "green"
    if baseline := program.baseline:
        day = f"{datetime.fromtimestamp(baseline.clock, UTC):%Y-%m-%d}"
        if program.changes:
            count, which = len(program.changes), baseline.digest[:16]
            yield f"{count:,} file(s) differ from version {which}, approved on {day}.", "yellow"
        elif program.approved_before:
            yield f"What is shown is the very version that you approved on {day}.", "green"
        else:
            yield f"Warning: you approved this text on {day}, {_ON_OTHER_TERMS}", "yellow"
    for line in program.assurances:
        yield line, None


def show_text(output: Output, program: ShownProgram, full: bool) -> dict[str, Any]:
    """Prints what is left to read, and returns it for `--json`."""
    if not full and program.changes is not None:
        for change in program.changes:
            note = f": {change.note}" if change.note else ""
            _print(output, f"{change.name}, {change.kind}{note}", change.diff, "diff")
        return {"changes": [asdict(change) for change in program.changes]}
    if not full and program.stock:
        output.say("`review --full` prints its source.")
        return {}
    if not full and (count := sum(len(f.raw_lines or ()) for f in program.files)) > _LINES_UNASKED:
        output.say(f"Its {count:,} lines are not printed: use `review --full` or `--export DIR`.")
        return {}
    for file in program.files:
        language = "python" if file.is_python else "text"
        _print(output, file.name, file.lines or (), language, file.hidden_lines)
    return {"source": [{"path": file.name, "lines": file.lines} for file in program.files]}


def _print(
    output: Output, title: str, lines: Sequence[str], language: str, marked: Collection[int] = ()
) -> None:
    output.say()
    output.say(f"==> {title} <==" + ("  Hidden lines have a pointer." if marked else ""), bold=True)
    if output.as_json or not lines:
        return
    from rich.console import Console
    from rich.syntax import Syntax

    # Wrapped and never cropped, or code could hide beyond the right edge. The numbers also tell
    # the file's lines from ours.
    syntax = Syntax(
        "\n".join(line.expandtabs(_TAB) for line in lines),
        language,
        theme="ansi_dark",
        line_numbers=True,
        word_wrap=True,
        highlight_lines=set(marked),
    )
    Console().print(syntax)
