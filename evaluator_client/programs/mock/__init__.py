"""`stock:mock`: makes every call that the plan's interface offers, on public mock prompts.

An owner rehearses against it. With an empty data folder it uses prompts of its own.
"""

import json
from pathlib import Path
from typing import Any

from evaluator_client.benchmark.chats import NO_ANSWER, final_replies
from evaluator_client.benchmark.mocks import mock_rows
from evaluator_client.benchmark.settings import PromptSettings
from evaluator_client.benchmark.workload import Workload
from evaluator_client.prompt_files.files import read_items
from evaluator_client.prompt_files.items import Item
from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.confined.stock import StockEvaluation
from orchestrator.protocol.errors import BadInput


def evaluate(model: Model, data_dir: Path) -> dict[str, int]:
    context = ProgramContext.current()
    if not any(data_dir.iterdir()):
        data_dir = Path("prompts.jsonl")
        write_prompts(data_dir, context)
    items = _read(data_dir, context)
    failed: list[bool] = []
    if "generate" in context.calls:
        replies = final_replies(model, items, context.max_batch)
        failed += [reply.stop_reason in NO_ANSWER or not reply.text.strip() for reply in replies]
    if "loglikelihood" in context.calls:
        pairs = [(item.turns[-1].content, " yes") for item in items]
        failed += [reply.failed for reply in model.loglikelihood(pairs)]
    return {"requests": len(failed), "answered": failed.count(False)}


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    items = _read(path, context)
    return Workload.of_items(items, context).compared({"items": len(items)})


def write_prompts(out_file: Path, context: ProgramContext) -> None:
    """The mock of a program that writes none. It depends on nothing private."""
    rows = mock_rows({"single_turn"}, _column_names(context))
    out_file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def _read(path: Path, context: ProgramContext) -> list[Item]:
    return list(read_items(path, _column_names(context).columns()))


def _column_names(context: ProgramContext) -> PromptSettings:
    """The settings are those of the program that this stands in for, which may have any others."""
    names = ("prompt_column", "answer_column", "choices_column")
    lists = ("option_columns", "context_columns", "ignore_columns", "groups")
    given: dict[str, Setting] = {name: str(context.settings.get(name, "")) for name in names}
    given |= {name: context.settings[name] for name in lists if name in context.settings}
    try:
        return PromptSettings.of(given | {"scorer": "none"})
    except BadInput:  # A party's own program may mean something else by those names.
        return PromptSettings(scorer="none")


PROGRAM = StockEvaluation(evaluate=evaluate, check=check)
