"""How a run can end, and the fixed words that may be said about why. Free text would leak."""

from enum import StrEnum

from orchestrator.protocol.slots import Kind


class Outcome(StrEnum):
    """All that is ever said about how a run ended."""

    COMPLETED = "completed"
    MODEL_FAILED = "model_failed"
    EVALUATION_FAILED = "evaluation_failed"
    MODEL_OVER_BUDGET = "model_over_budget"
    EVALUATION_OVER_BUDGET = "evaluation_over_budget"
    TIMED_OUT = "timed_out"
    ABORTED = "aborted"
    INTERRUPTED = "interrupted"
    HELD = "held"


class Source(StrEnum):
    """What raised an alert, where no person did."""

    EVALUATION_PROGRAM = "evaluation_program"
    TRIPWIRE = "tripwire"


class Reason(StrEnum):
    """All that leaves an enclave about why an alert was raised."""

    WEAK_GRADER = "weak_grader"
    GRADER_GAMED = "grader_gamed"
    CONTAMINATION = "contamination"
    WRONG_ARTEFACT = "wrong_artefact"
    HOSTILE_PROGRAM = "hostile_program"
    OTHER = "other"
    BROKEN_BUDGET = "broken_budget"
    MALFORMED_FRAME = "malformed_frame"


# What a person or the evaluation program may give. The other two are the tripwires'.
CHOSEN_REASONS = tuple(
    reason for reason in Reason if reason not in (Reason.BROKEN_BUDGET, Reason.MALFORMED_FRAME)
)
FAILED = {Kind.MODEL: Outcome.MODEL_FAILED, Kind.EVALUATION: Outcome.EVALUATION_FAILED}
OVER_BUDGET = {
    Kind.MODEL: Outcome.MODEL_OVER_BUDGET,
    Kind.EVALUATION: Outcome.EVALUATION_OVER_BUDGET,
}
LOAD_FAILURES = {Outcome.MODEL_FAILED, Outcome.MODEL_OVER_BUDGET, Outcome.TIMED_OUT}


class Cause(StrEnum):
    """All that a party is told about why its own program failed."""

    OUT_OF_MEMORY = "out_of_memory"
    OUT_OF_GPU_MEMORY = "out_of_gpu_memory"
    MISSING_IMPORT = "missing_import"
    BAD_REPLY = "bad_reply"
    WHILE_LOADING = "while_loading"
    WHILE_ANSWERING = "while_answering"
    WHILE_EVALUATING = "while_evaluating"
    # Each of the rest is the plan's key for the budget that the program went over.
    MEMORY_MIB = "memory_mib"
    SCRATCH_MIB = "scratch_mib"
    THREADS = "threads"
    RESPONSE_MIB = "response_mib"
    REQUEST_MIB = "request_mib"
    CALLS = "calls"
    MAX_BATCH = "max_batch"


_LACKS = (Cause.OUT_OF_MEMORY, Cause.OUT_OF_GPU_MEMORY, Cause.MISSING_IMPORT)
_WATCHED = (Cause.MEMORY_MIB, Cause.SCRATCH_MIB, Cause.THREADS)

# What a failing program may report. The first is given for any other report, or for none.
LOAD_CRASHES = (Cause.WHILE_LOADING, *_LACKS)
CRASHES = {
    Kind.MODEL: (Cause.WHILE_ANSWERING, *_LACKS, Cause.BAD_REPLY),
    Kind.EVALUATION: (Cause.WHILE_EVALUATING, *LOAD_CRASHES, Cause.BAD_REPLY),
}
BUDGETS = {
    Kind.MODEL: (*_WATCHED, Cause.RESPONSE_MIB),
    Kind.EVALUATION: (*_WATCHED, Cause.REQUEST_MIB, Cause.CALLS, Cause.MAX_BATCH),
}
