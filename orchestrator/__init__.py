"""What both parties share. Only `__all__` is public: every module below this one is private."""

from typing import TYPE_CHECKING

from orchestrator.lazy import exports

if TYPE_CHECKING:
    from attestation.checks import Check
    from orchestrator.confined.program import (
        GenerateRequest,
        Generation,
        Likelihood,
        LikelihoodRequest,
        Message,
        Model,
        ProgramContext,
        Tool,
        ToolCall,
    )
    from orchestrator.launchers.simulator import Launched, launch, stop
    from orchestrator.party.client import Attestation
    from orchestrator.party.collecting import Result
    from orchestrator.party.load_failure import LoadFailed
    from orchestrator.party.rehearsing import Rehearsal
    from orchestrator.party.status import Status
    from orchestrator.plan.policy import StandingPolicy, allow_plan, read_policy, set_policy
    from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
    from orchestrator.protocol.outcomes import Outcome
    from orchestrator.protocol.view import Reply
    from orchestrator.receipt.verified import Verified, verify_receipt
    from orchestrator.review.changes import Change
    from orchestrator.review.public import Review, ReviewedFile, ReviewedProgram
    from orchestrator.storage.keys import generate_keys

__all__ = [
    "Attestation",
    "BadInput",
    "BlindevalError",
    "Change",
    "Check",
    "GenerateRequest",
    "Generation",
    "Launched",
    "Likelihood",
    "LikelihoodRequest",
    "LoadFailed",
    "Message",
    "Model",
    "Outcome",
    "ProgramContext",
    "Refused",
    "Rehearsal",
    "Reply",
    "Result",
    "Review",
    "ReviewedFile",
    "ReviewedProgram",
    "StandingPolicy",
    "Status",
    "Tool",
    "ToolCall",
    "Verified",
    "allow_plan",
    "generate_keys",
    "launch",
    "read_policy",
    "set_policy",
    "stop",
    "verify_receipt",
]

__getattr__ = exports(
    __name__,
    {
        "attestation.checks": ["Check"],
        "orchestrator.party.client": ["Attestation"],
        "orchestrator.review.public": ["Review", "ReviewedFile", "ReviewedProgram"],
        "orchestrator.receipt.verified": ["Verified", "verify_receipt"],
        "orchestrator.plan.policy": [
            "StandingPolicy",
            "allow_plan",
            "read_policy",
            "set_policy",
        ],
        "orchestrator.storage.keys": ["generate_keys"],
        "orchestrator.protocol.errors": ["BadInput", "BlindevalError", "Refused"],
        "orchestrator.confined.program": [
            "GenerateRequest",
            "Generation",
            "Likelihood",
            "LikelihoodRequest",
            "Message",
            "Model",
            "ProgramContext",
            "Tool",
            "ToolCall",
        ],
        "orchestrator.protocol.outcomes": ["Outcome"],
        "orchestrator.protocol.view": ["Reply"],
        "orchestrator.review.changes": ["Change"],
        "orchestrator.party.collecting": ["Result"],
        "orchestrator.party.load_failure": ["LoadFailed"],
        "orchestrator.party.rehearsing": ["Rehearsal"],
        "orchestrator.party.status": ["Status"],
        "orchestrator.launchers.simulator": ["Launched", "launch", "stop"],
    },
)
