"""What the enclave and the programs both know, starting with the programs that the image pins."""

from typing import Literal, NamedTuple


class StockEntry(NamedTuple):
    """Where a stock program is, and what a plan's rules must know without importing it."""

    package: str
    # It runs none of its party's code. A new program is distrusted unless it says so here.
    fully_pinned: bool = False
    # With "namespaced", it cannot run in the strict sandbox, which has no sockets.
    sandbox: Literal["strict", "namespaced"] = "strict"
    # It runs commands that a model chooses, each sample's in a sandbox of its own.
    sample_sandboxes: bool = False


STOCK_MODELS = {
    "stock:transformers": StockEntry("owner_client.programs.transformers", fully_pinned=True),
    "stock:server": StockEntry("owner_client.programs.server", sandbox="namespaced"),
    "stock:mock": StockEntry("owner_client.programs.mock", fully_pinned=True),
}

STOCK_EVALUATIONS = {
    "stock:prompts": StockEntry("evaluator_client.programs.prompts", fully_pinned=True),
    "stock:ailuminate": StockEntry("evaluator_client.programs.ailuminate", fully_pinned=True),
    "stock:inspect": StockEntry("evaluator_client.programs.inspect", sample_sandboxes=True),
    "stock:lm-eval": StockEntry("evaluator_client.programs.lm_eval", sample_sandboxes=True),
    "stock:worlds": StockEntry("evaluator_client.programs.worlds"),
    "stock:mock": StockEntry("evaluator_client.programs.mock", fully_pinned=True),
}

# What the image holds of ours: the simulator measures these, and programs may import them.
PACKAGES = ("attestation", "orchestrator", "enclave", "owner_client", "evaluator_client")

# Holds `Plan.context_of` as JSON, in each program's environment.
CONTEXT_VARIABLE = "BLINDEVAL_PROGRAM"

StopReason = Literal["stop", "length", "tool_calls", "too_long", "error"]
Thinking = Literal["auto", "on", "off"]
