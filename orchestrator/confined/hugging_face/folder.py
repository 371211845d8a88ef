"""Finds the parts of a model folder, and refuses one that is incomplete or would run code."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.protocol.errors import BadInput

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
# Where ModelOpt, GPTQ, AWQ, ExLlama, Quanto and msModelSlim say how they quantised the weights.
QUANTISATION_FILES = (
    "hf_quant_config.json",
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
    "quantization_map.json",
    "quanto_qmap.json",
    "quant_model_description.json",
)
_QUANTISATION_KEYS = ("quantization_config", "quantization", "compression_config")

FETCH_AGAIN = "Copy or download the model again."


@dataclass(frozen=True)
class ModelFolder:
    base: Path
    shards: tuple[Path, ...]
    tokenizer: Path
    adapter: Path | None

    def end_ids(self, *listed: object) -> set[int]:
        """The end tokens in `listed`, and those that only generation_config.json lists."""
        if (file := self.base / "generation_config.json").exists():
            listed += (read_json(file).get("eos_token_id"),)
        groups = [each if isinstance(each, list) else [each] for each in listed]
        return {token for group in groups for token in group if isinstance(token, int)}


def inspect_folder(path: Path, tokenizers: Sequence[str] = TOKENIZER_FILES) -> ModelFolder:
    """A model, a model with `adapter/` or the adapter's files in it, or an adapter with `base/`."""
    if not path.is_dir():
        raise BadInput(
            "not_a_model", f"{path} is not a folder", f"Give the folder that holds {CONFIG}."
        )
    for folder in (path, path / "base", path / "adapter"):
        _refuse_dangling_links(folder)
    adapter = _first_holding([path, path / "adapter"], ADAPTER_CONFIG)
    base = _first_holding([path, path / "base"], CONFIG)
    if base is None:
        raise _no_base(path, adapter)
    _check_config(base)
    _check_adapter(path, adapter)
    shards = _shards(base)
    tokenizer = _first_holding([adapter or base, base], *tokenizers)
    if tokenizer is None:
        advice = "Save the tokenizer there with tokenizer.save_pretrained()."
        raise BadInput("no_tokenizer", f"{base} has no tokenizer.json", advice)
    return ModelFolder(base, shards, tokenizer, adapter)


def refuse_incomplete(path: Path) -> None:
    """What shows that a copy is incomplete, whichever program is to load it."""
    _refuse_dangling_links(path)
    if (path / INDEX).is_file():
        _shards(path)


def read_json(file: Path) -> dict[str, Any]:
    try:
        fields = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise BadInput("damaged_file", f"{file} cannot be read as a JSON object", FETCH_AGAIN)
    return fields


def chat_template_in(folder: Path) -> str:
    """The template's source, for a program that loads no tokenizer. Empty if there is none."""
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8", errors="replace")
    file = folder / "tokenizer_config.json"
    return str(read_json(file).get("chat_template") or "") if file.is_file() else ""


def pickles_in(folder: Path) -> list[str]:
    return sorted(file.name for file in folder.iterdir() if file.suffix.lower() in PICKLE_SUFFIXES)


def _first_holding(folders: list[Path], *names: str) -> Path | None:
    """Each name may be a pattern."""
    files = (file for folder in folders for name in names for file in folder.glob(name))
    return next((file.parent for file in files if file.is_file()), None)


def _refuse_dangling_links(folder: Path) -> None:
    for file in (folder, *folder.glob("*"), *folder.glob("[!.]*/**/*")):
        if file.is_symlink() and not file.exists():
            raise BadInput(
                "dangling_link",
                f"{file} is a link to a file that is not there",
                "Download the model again, or copy it with its links followed (cp -rL).",
            )


def _no_base(path: Path, adapter: Path | None) -> BadInput:
    if adapter:
        return BadInput(
            "no_base_model",
            f"{path} holds an adapter without its base model, and the enclave downloads nothing",
            f"Put the base model, or a link to its folder, at {path / 'base'}.",
        )
    problem = f"{path} has no {CONFIG}"
    advice = "Give a folder written by save_pretrained(), or bring a model program of your own."
    if any(path.glob("*.gguf")):
        problem = f"{path} holds GGUF weights, which the loader cannot read"
        advice = "Serve them with llama.cpp, in a plan written with --model-code stock:server."
    elif (path / "snapshots").is_dir():  # a hub's cache
        advice = f"Give one of the folders in {path / 'snapshots'}."
    return BadInput("not_a_model", problem, advice)


def _check_config(base: Path) -> None:
    """Refuses a kernel from a hub, and quantised weights, however deep the entry lies."""
    parts: list[Any] = [read_json(base / CONFIG)]
    for part in parts:
        for key, value in part.items() if isinstance(part, dict) else enumerate(part):
            # An attention or experts implementation with a slash in it is a hub's repository.
            if "implementation" in str(key) and "/" in str(value):
                raise remote_code(f"{CONFIG} asks for a kernel from a model hub")
            if key in _QUANTISATION_KEYS and value:
                raise quantised(f"{CONFIG} says that the weights are quantised")
            if isinstance(value, dict | list):
                parts.append(value)
    for file in sorted(base.iterdir()):
        if file.name.casefold() in QUANTISATION_FILES:
            raise quantised(f"{file.name} says that the weights are quantised")


def quantised(cause: str) -> BadInput:
    return BadInput(
        "quantised_model",
        f"{cause}, and the loader has no kernels for that",
        "Give the unquantised model, or serve this one with --model-code stock:server.",
    )


def remote_code(cause: str) -> BadInput:
    return BadInput(
        "remote_code",
        f"{cause}, and the loader runs no code that a model names",
        "Remove that entry, or bring a model program of your own.",
    )


def _check_adapter(path: Path, adapter: Path | None) -> None:
    if adapter is None:
        if (path / "adapter").exists() or (path / ADAPTER_WEIGHTS).exists():
            raise BadInput("no_adapter_config", f"the adapter has no {ADAPTER_CONFIG}", FETCH_AGAIN)
        return
    config = read_json(adapter / ADAPTER_CONFIG)
    if config.get("peft_type") != "LORA":
        raise BadInput(
            "unsupported_adapter",
            "the adapter is not a LoRA adapter",
            "Merge it into the base model, or bring a model program of your own.",
        )
    if config.get("megatron_config"):  # peft would import the module named beside it
        raise remote_code(f"{ADAPTER_CONFIG} sets megatron_config")
    if not (adapter / ADAPTER_WEIGHTS).is_file():
        raise _no_weights(adapter, ADAPTER_WEIGHTS)


def _shards(base: Path) -> tuple[Path, ...]:
    if (base / WEIGHTS).is_file():
        if (base / INDEX).is_file() and any(base.glob("model-*-of-*.safetensors")):
            raise BadInput(
                "two_models",
                f"{base} holds both {WEIGHTS} and shards, which may be different weights",
                f"Remove either {WEIGHTS}, or the shards and {INDEX}.",
            )
        return (base / WEIGHTS,)
    if not (base / INDEX).is_file():
        raise _no_weights(base, f"{WEIGHTS} or {INDEX}")
    weight_map = read_json(base / INDEX).get("weight_map")
    names = sorted(set(map(str, weight_map.values()))) if isinstance(weight_map, dict) else []
    if not names or any(Path(n).name != n or not n.endswith(".safetensors") for n in names):
        raise BadInput(
            "bad_index", f"{INDEX} must list .safetensors files in its own folder", FETCH_AGAIN
        )
    if missing := [name for name in names if not (base / name).is_file()]:
        raise BadInput(
            "missing_shard",
            f"{base} lacks {len(missing)} of {len(names)} shards, starting with {missing[0]}",
            FETCH_AGAIN,
        )
    return tuple(base / name for name in names)


def _no_weights(folder: Path, wanted: str) -> BadInput:
    if pickles := [name for name in pickles_in(folder) if name != "training_args.bin"]:
        return BadInput(
            "pickled_weights",
            f"{folder / pickles[0]} is a pickle, which can run code when it is loaded",
            "Load the model yourself and save it with save_pretrained(), which writes safetensors.",
        )
    return BadInput("no_weights", f"{folder} has no {wanted}", FETCH_AGAIN)
