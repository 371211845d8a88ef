"""What the enclave and the programs both know, starting with the programs that the image pins."""

from typing import Literal

STOCK_MODELS = {
    "stock:transformers": "owner_client.programs.transformers_engine",
    "stock:server": "owner_client.programs.openai_server",
    "stock:mock": "owner_client.programs.mock",
}

STOCK_EVALUATIONS = {
    "stock:prompts": "evaluator_client.programs.prompts",
    "stock:ailuminate": "evaluator_client.programs.ailuminate",
    "stock:inspect": "evaluator_client.programs.inspect_tasks",
    "stock:lm-eval": "evaluator_client.programs.lm_eval_tasks",
    "stock:worlds": "evaluator_client.programs.worlds",
    "stock:mock": "evaluator_client.programs.mock",
}

# What the image holds of ours: the simulator measures these, and programs may import them.
PACKAGES = ("attestation", "orchestrator", "enclave", "owner_client", "evaluator_client")

# Holds `Plan.context_of` as JSON, in each program's environment.
CONTEXT_VARIABLE = "BLINDEVAL_PROGRAM"

StopReason = Literal["stop", "length", "tool_calls", "too_long", "error"]
Thinking = Literal["auto", "on", "off"]
