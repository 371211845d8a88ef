"""Reads a folder's configuration and tokenizer, and builds the network from its tensors.

transformers is handed tensors, never the folder, so it cannot pick a pickle, a hub repository or
a script to load. On the "meta" device the same steps run on shapes alone and read no weights.
"""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open

from orchestrator.confined.hugging_face.folder import (
    ADAPTER_WEIGHTS,
    CONFIG,
    FETCH_AGAIN,
    ModelFolder,
    inspect_folder,
    quantised,
    read_json,
    remote_code,
)
from orchestrator.protocol.errors import BadInput

OWN_PROGRAM = "Bring a model program of your own."
_LOCAL = {"local_files_only": True, "trust_remote_code": False}
_FLOATS = ("F64", "F32", "F16", "BF16")
_QUANTISED_PART = re.compile(r"\.(q?weight_(scale|packed|zero).*|qweight|qzeros|scales|SCB)$")


def build_network(
    folder: ModelFolder, config: Any, network_class: Any, dtype: str, device: str
) -> tuple[Any, int]:
    """The network, and how many of the folder's tensors it has no place for."""
    if network_class.config_class is type(config.get_text_config()):
        config = config.get_text_config()
    tensors = _read_tensors(folder.shards, device)
    with refusing("unloadable_model", f"the weights do not fit {CONFIG}"):
        network, report = network_class.from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            dtype=getattr(torch, dtype),
            device_map=device,
            use_kernels=False,  # they would come from a hub
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported, and refused below
        )
    # transformers fills what is absent with random numbers and carries on.
    _refuse_any("missing_tensor", "the weights lack", report["missing_keys"])
    misshapen = [name for name, *_ in report["mismatched_keys"]]
    _refuse_any("wrong_shape", f"{CONFIG} gives another shape for", misshapen)
    _refuse_left_out(network, report["unexpected_keys"])
    if folder.adapter:
        network = _with_adapter(network, folder.adapter, device)
    return network.eval(), len(report["unexpected_keys"])


def require_complete(path: Path) -> None:
    """For a language model that another library will load, and would fill with random numbers."""
    config = read_config(folder := inspect_folder(path))
    if found := transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None):
        build_network(folder, config, found, "float32", "meta")


@contextmanager
def refusing(reason: str, message: str, advice: str = FETCH_AGAIN) -> Iterator[None]:
    """The libraries raise many types, and their text can quote secret files."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns of each tensor with no data
            yield
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(reason, f"{message} ({type(error).__name__})", advice) from None


def read_config(folder: ModelFolder) -> Any:
    """The first step of every load, so it also keeps transformers from printing."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    fields = read_json(folder.base / CONFIG)
    model_type = str(fields.get("model_type"))
    if model_type not in transformers.CONFIG_MAPPING:
        if "auto_map" in fields:
            raise remote_code(f"{CONFIG} defines its architecture under auto_map")
        raise BadInput(
            "unsupported_model",
            f"transformers {transformers.__version__} does not know the model_type in {CONFIG}",
            OWN_PROGRAM,
        )
    with refusing("damaged_file", f"{CONFIG} is not a valid configuration"):
        return transformers.AutoConfig.from_pretrained(folder.base, **_LOCAL)


def read_tokenizer(folder: ModelFolder) -> Any:
    with refusing("bad_tokenizer", f"the tokenizer in {folder.tokenizer} cannot be read"):
        return transformers.AutoTokenizer.from_pretrained(folder.tokenizer, **_LOCAL)


def _read_tensors(files: Iterable[Path], device: str) -> dict[str, torch.Tensor]:
    tensors = {}
    for file in files:
        with (
            refusing("damaged_file", f"{file} is cut short, or is not safetensors"),
            safe_open(file, framework="pt") as opened,
        ):
            for name in opened.offset_keys():
                header = opened.get_slice(name)
                if _is_quantised(name, header.get_dtype()):
                    raise quantised(f"the tensor {name} is part of a quantised layer")
                tensors[name] = (
                    torch.empty(header.get_shape(), device="meta")
                    if device == "meta"
                    else opened.get_tensor(name)
                )
    return tensors


def _is_quantised(name: str, dtype: str) -> bool:
    """transformers would cast such a weight to a float, and leave its scale out."""
    # Masks and lookup tables are whole numbers in any model.
    is_weight = name.endswith((".weight", "_blocks")) or dtype.startswith("F")
    return (is_weight and dtype not in _FLOATS) or bool(_QUANTISED_PART.search(name))


def _refuse_left_out(network: Any, unused: Collection[str]) -> None:
    """Tensors for images, audio or training may go unused, but no layer or bias of the text."""
    modules = dict(network.named_modules())
    # Layers that draft further tokens follow the real ones, and no answer depends on them.
    drafts = getattr(network.config, "num_nextn_predict_layers", 0)

    def is_left_out(name: str) -> bool:
        parent = name
        while parent not in modules:
            parent = parent.rpartition(".")[0]
        if isinstance(modules[parent], torch.nn.ModuleList):
            return not drafts
        return isinstance(modules[parent], torch.nn.Linear) and name == f"{parent}.bias"

    advice = f"Use the {CONFIG} that was saved with these weights."
    left_out = list(filter(is_left_out, unused))
    _refuse_any("unused_tensor", f"{CONFIG} has no place for", left_out, advice)


def _with_adapter(network: Any, adapter: Path, device: str) -> Any:
    import peft  # slow to import, and most models have no adapter

    tensors = _read_tensors([adapter / ADAPTER_WEIGHTS], device)
    advice = "Use the base model that it was trained on."
    with refusing("adapter_mismatch", "the adapter does not fit the base model", advice):
        config = peft.LoraConfig.from_pretrained(str(adapter))
        config.base_model_name_or_path = None  # or peft would ask a hub about it
        adapted = peft.get_peft_model(network, config)
        report = peft.set_peft_model_state_dict(adapted, tensors)
        missing = [name for name in report.missing_keys if "lora_" in name]
        _refuse_any("missing_tensor", "the adapter lacks", missing)
        _refuse_any("adapter_mismatch", "the base has no layer for", report.unexpected_keys, advice)
        # Left unmerged: adding a small update to 16-bit weights would round much of it away.
        return adapted.get_base_model()


def _refuse_any(
    reason: str, problem: str, tensors: Collection[str], advice: str = FETCH_AGAIN
) -> None:
    if tensors:
        more = f" and {len(tensors) - 1} more" if len(tensors) > 1 else ""
        raise BadInput(reason, f"{problem} the tensor {min(tensors)}{more}", advice)
