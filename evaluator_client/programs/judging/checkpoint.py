"""The evaluator's own model folder, read as data. Nothing in it is run, and nothing is fetched.

transformers gets the tensors and not the folder, so it has no pickle or adapter to fall back on.
"""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

from orchestrator.confined.assets import in_any_case
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.storage.files import read_json

_ADVICE = "Use a complete folder from save_pretrained(), with safetensors weights and a tokenizer."
_LOCAL = {"local_files_only": True, "trust_remote_code": False}
_TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
# These change what the tensors mean, and config.json need not say so.
_SIDE_FILES = (
    "adapter_config.json",
    "hf_quant_config.json",
    "quantize_config.json",
    "quant_config.json",
)
# An attention or experts implementation with a slash in it is a repository on a hub.
_HUB_KERNEL = re.compile(r'implementation\w*": (\{[^}]*)?"[^"]*/')
_NO_LIMIT = 10**9  # a tokenizer that declares no length gives a far larger number


class Checkpoint:
    """On the "meta" device, every step runs on shapes alone and no weights are read.

    `use` is what refusals call the model: a judge, or a peer in a world.
    """

    def __init__(self, folder: Path, dtype: str, device: str, use: str = "judge") -> None:
        self._folder, self._dtype, self._device, self._use = folder, dtype, device, use
        transformers.logging.disable_progress_bar()
        _refuse_code(folder, use)
        if not any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
            raise _unusable(use, "has no tokenizer")
        with _reading(use, "config.json"):
            self.config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
        with _reading(use, "tokenizer"):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL)
        added = self.tokenizer.added_tokens_decoder.values()
        controls = [t.content for t in added if t.special or t.content.startswith(("<", "["))]
        ahead = "|".join(re.escape(text) for text in controls if len(text) > 1)
        self._control_start = re.compile(f"(?={ahead or '(?!)'})(.)")

    @property
    def context_tokens(self) -> int:
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        limit: int = min(positions or _NO_LIMIT, self.tokenizer.model_max_length)
        if limit >= _NO_LIMIT:
            advice = "Set model_max_length in its tokenizer_config.json."
            raise _unusable(self._use, "does not say how much it can read", advice)
        return limit

    def end_ids(self, network: Any) -> list[int]:
        """Chat models often end a turn with a token that only one of these three places lists."""
        listed = [self.tokenizer.eos_token_id, network.generation_config.eos_token_id]
        if (file := self._folder / "generation_config.json").exists():
            with _reading(self._use, file.name):
                listed.append(json.loads(file.read_bytes()).get("eos_token_id"))
        groups = (each if isinstance(each, list) else [each] for each in listed)
        return sorted({token for group in groups for token in group if isinstance(token, int)})

    def as_text(self, text: str) -> str:
        """Break up any control token, so that a reply cannot end its turn and start another."""
        return self._control_start.sub(r"\1 ", text)

    def network(self, classes: Any, kind: str) -> Any:
        """`classes` is one of transformers' own tables from configurations to networks."""
        hint = "Check kind in judge.toml. " if self._use == "judge" else ""
        if type(self.config) not in classes:
            raise _unusable(self._use, f"is not {kind}", f"{hint}Use a model of that kind.")
        with _reading(self._use, "weights"):
            network, loading = classes[type(self.config)].from_pretrained(
                None,
                config=self.config,
                state_dict=dict(self._tensors()),
                device_map=self._device,
                dtype=self._dtype,
                use_kernels=False,
                output_loading_info=True,
            )
        # A missing tensor is filled with random numbers, and the verdicts would be noise.
        if missing := loading["missing_keys"]:
            lack = f"lacks {len(missing)} tensors, such as {min(missing)}"
            raise BadInput("missing_tensor", f"as {kind}, the {self._use} {lack}", hint + _ADVICE)
        return network.eval()

    def _tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        for shard in _shards(self._folder, self._use):
            with safetensors.safe_open(shard, "pt") as file:
                for name in file.offset_keys():
                    if self._device == "meta":
                        yield name, torch.empty(file.get_slice(name).get_shape(), device="meta")
                    else:
                        yield name, file.get_tensor(name)


def _unusable(use: str, fault: str, advice: str = _ADVICE) -> BadInput:
    return BadInput(f"bad_{use}_model", f"the {use} {fault}", advice)


def _shards(folder: Path, use: str) -> list[Path]:
    if (whole := folder / "model.safetensors").exists():
        return [whole]
    if (index := folder / "model.safetensors.index.json").exists():
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        return [folder / Path(name).name for name in sorted(names)]
    if any(
        file.suffix.lower() in (".bin", ".pt", ".pth", ".ckpt", ".pkl") for file in folder.iterdir()
    ):
        problem = f"the {use}'s weights are a pickle, and loading one can run code"
        raise BadInput("pickled_weights", problem, _ADVICE)
    raise _unusable(use, "has no model.safetensors, and no index of shards")


def _refuse_code(folder: Path, use: str) -> None:
    config = json.dumps(read_json(folder / "config.json", f"the {use}'s configuration", 16 * MIB))
    if '"auto_map":' in config or _HUB_KERNEL.search(config):
        problem = f"the {use}'s config.json names code of its own or a kernel on a hub"
        raise BadInput("remote_code", problem, "Remove that entry, or use another model.")
    has_side_file = any(in_any_case(folder, name).exists() for name in _SIDE_FILES)
    if '"quantization_config": {' in config or has_side_file:
        advice = "Give its unquantised, merged weights."
        raise _unusable(use, "is quantised, or has an adapter", advice)


@contextmanager
def _reading(use: str, part: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except BadInput:
        raise
    except Exception as error:  # of many types, and the text can quote the evaluator's files
        problem = f"the {use}'s {part} cannot be loaded ({type(error).__name__})"
        raise BadInput(f"bad_{use}_model", problem, _ADVICE) from None
