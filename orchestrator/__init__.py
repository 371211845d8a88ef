"""The public Python API. Every module below this one is private.

A name is imported on first use, so that the enclave, confined programs and `--help` load only what
they need. `__init__.pyi` gives type checkers the same names.
"""

from importlib import import_module

_NAMES = {
    "attestation.checks": ["Check"],
    "orchestrator.confined.program": [
        *("GenerateRequest", "Generation", "Likelihood", "LikelihoodRequest", "Message"),
        *("Model", "ProgramContext", "Tool", "ToolCall"),
    ],
    "orchestrator.launchers.simulator": ["Launched", "launch", "stop"],
    "orchestrator.party.keygen": ["generate_keys"],
    "orchestrator.party.link": ["Attestation", "Status"],
    "orchestrator.party.rehearsal": ["Rehearsal"],
    "orchestrator.party.results": ["LoadFailed", "Result"],
    "orchestrator.plan.policy": ["StandingPolicy", "allow_plan", "read_policy", "set_policy"],
    "orchestrator.protocol.errors": ["BadInput", "BlindevalError", "Refused"],
    "orchestrator.protocol.outcomes": ["Outcome"],
    "orchestrator.protocol.release": ["Reply"],
    "orchestrator.receipt.verification": ["Verified", "verify_receipt"],
    "orchestrator.review.book": ["Change"],
    "orchestrator.review.files": ["ReviewedFile"],
    "orchestrator.review.program": ["Review", "ReviewedProgram"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
