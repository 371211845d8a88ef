"""`stock:transformers`: serves a Hugging Face model folder, and runs nothing that is in it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.confined.extras import require_extra
from orchestrator.confined.hugging_face.folder import inspect_folder, pickles_in
from orchestrator.confined.program import ProgramContext
from orchestrator.confined.stock import StockModel
from owner_client.programs.transformers.settings import Settings

if TYPE_CHECKING:
    from owner_client.programs.transformers.engine import Engine


def load(weights_dir: Path) -> "Engine":
    """The entry point. It refuses whatever `check` refuses."""
    # Threads that spin while they wait make a run several times slower when cores are shared.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    context = ProgramContext.current()
    return _engine(weights_dir, context, _device(context))


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Do all that `load` does, on the tensors' shapes alone, and describe the model."""
    engine = _engine(path, context, "meta")
    template = engine.codec.template
    return {
        "architecture": type(engine.network).__name__,
        "parameters": engine.network.num_parameters(),
        "unused_tensors": engine.unused_tensors,
        "shards": len(engine.folder.shards),
        "adapter": engine.folder.adapter is not None,
        "model_context_tokens": engine.model_context_tokens,
        "device": _device(context),
        "settings": _settings(context).model_dump() | {"batch_size": engine.batch_size},
        "decoding": "greedy, or plain sampling at the request's temperature and seed",
        "end_tokens": engine.codec.tokenizer.convert_ids_to_tokens(sorted(engine.codec.end_ids)),
        "thinks": template.thinks,
        "system_messages": "chat template" if template.rules.system else "in the user's turn",
        "tools": "chat template" if engine.codec.template_has_tools else "system message",
        "notes": _notes(path, engine, context),
    }


def _settings(context: ProgramContext) -> Settings:
    """The plan's settings, over the defaults for its device."""
    return Settings.of(
        {"dtype": "bfloat16", **context.settings} if context.gpu else context.settings
    )


def _notes(path: Path, engine: "Engine", context: ProgramContext) -> list[str]:
    notes = [f"Never opened, so it can be left out: {name}" for name in pickles_in(path)]
    if engine.unused_tensors:
        notes.append(
            f"The text model does not use {engine.unused_tensors} of the tensors, "
            "such as those for images, audio or training."
        )
    if engine.codec.template.thinks and not context.thinking_tokens:
        notes.append(
            "The model thinks, so its plan should have thinking_tokens. Without them a thought "
            "counts against max_new_tokens, and one that is cut short is unanswered."
        )
    return notes


def _device(context: ProgramContext) -> str:
    return "cuda" if context.gpu else "cpu"


def _engine(path: Path, context: ProgramContext, device: str) -> "Engine":
    settings, folder = _settings(context), inspect_folder(path)
    require_extra("hf", "stock:transformers", "torch", "transformers", "peft")
    from owner_client.programs.transformers.engine import Engine  # importing torch takes seconds

    return Engine(folder, settings, context, device)


PROGRAM = StockModel(
    load=load,
    check=check,
    settings=Settings,
    settings_in_force=lambda context: _settings(context).model_dump(),
    needs_gpu_image=True,
)
