"""Decides what each party brings to the demo."""

import contextlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator.confined.extras import require_extra
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.parties import Role
from orchestrator.protocol.programs import STOCK_EVALUATIONS

_MODEL, _EVALUATION = "stock:transformers", "stock:prompts"
_CONTEXT_TOKENS = 2048
_HUB_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]


@dataclass(frozen=True)
class Brings:
    """`code` is the party's own program, or None if it uses `stock`."""

    asset: Path
    code: Path | None
    stock: str


def _tiny() -> Path:
    top = Path(__file__).resolve().parents[3]
    installed = top / "blindeval_examples" / "tiny"
    return installed if installed.is_dir() else top / "examples" / "tiny"


def cast(
    model: str, model_code: Path | None, prompts: Path | None, eval_code: Path | None
) -> dict[Role, Brings]:
    stock = _EVALUATION
    if str(eval_code) in STOCK_EVALUATIONS:
        stock, eval_code = str(eval_code), None
        if not prompts:
            raise BadInput("missing_input", f"{stock} has nothing to read", "Pass --prompts.")
    for path in (model_code, prompts, eval_code):
        if path and not path.exists():
            raise BadInput("not_found", f"there is no {path}", "Check the path.")
    if model == "tiny":
        owner = Brings(_tiny() / "weights", model_code or _tiny() / "model.py", _MODEL)
    else:
        if model_code is None:
            require_extra("hf", "this model", "transformers")
        weights = Path(model) if Path(model).exists() else _download(model)
        owner = Brings(weights, model_code, _MODEL)
    if prompts:
        evaluator = Brings(prompts, eval_code, stock)
    else:
        evaluator = Brings(_tiny() / "prompts.jsonl", eval_code or _tiny() / "evaluate.py", stock)
    return {Role.OWNER: owner, Role.EVALUATOR: evaluator}


def context_tokens(weights: Path) -> int:
    """The usual context, or the model's own if its configuration names a shorter one."""
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        config = json.loads((weights / "config.json").read_bytes())
        window = config.get("max_position_embeddings") or config.get("n_positions")
        return min(int(window), _CONTEXT_TOKENS)
    return _CONTEXT_TOKENS


def calls_made_by(eval_code: Path | None) -> list[str]:
    """The plan offers log-likelihoods only if they are wanted, as a model program may lack them."""
    if eval_code is None:
        return []  # `plan init` knows what a stock program needs.
    sources = [eval_code, *eval_code.glob("**/*.py")]
    wanted = any(b"loglikelihood" in path.read_bytes() for path in sources if path.is_file())
    return ["generate", "loglikelihood"] if wanted else ["generate"]


def _download(model: str) -> Path:
    named = re.fullmatch(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\w[\w./-]*))?", model)
    if not named:
        advice = "Give tiny, a folder, or a hub name as NAME or NAME@REVISION."
        raise BadInput("not_found", f"there is no {model}", advice)
    require_extra("hf", "this model", "huggingface_hub")
    from huggingface_hub import snapshot_download

    name, revision = named.groups()
    try:
        folder = snapshot_download(
            name, revision=revision, allow_patterns=_HUB_FILES, ignore_patterns=["*/*"]
        )
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        problem = f"{model} is not a folder, and the hub did not give it ({type(error).__name__})"
        raise BadInput("not_found", problem, "Check the name, your network and login.") from None
    return Path(folder)
