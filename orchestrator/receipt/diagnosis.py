"""Each cause of a failure in plain words, with what its party can do about it."""

from orchestrator.protocol.outcomes import Cause

_REHEARSE = "`rehearse --show-log` prints its output at home"
_MEANINGS = {
    Cause.OUT_OF_MEMORY: (
        "ran out of memory",
        "Use smaller batches or smaller weights, or launch a machine with more memory.",
    ),
    Cause.OUT_OF_GPU_MEMORY: (
        "ran out of GPU memory",
        "Use smaller batches, a shorter context or smaller weights, or launch a larger GPU.",
    ),
    Cause.MISSING_IMPORT: (
        "imported a package that the enclave's image lacks",
        "Put the package's source in the program's folder, or use an image that has it.",
    ),
    Cause.BAD_REPLY: (
        "returned something that the interface does not allow",
        "A model returns one str or Generation for each request, and `evaluate` returns a dict. "
        f"{_REHEARSE}.",
    ),
    Cause.WHILE_LOADING: (
        "failed while loading",
        f"Check its files' names and its settings. {_REHEARSE}.",
    ),
    Cause.WHILE_ANSWERING: (
        "failed while answering",
        f"Try it on long, empty and non-English prompts, and on full batches. {_REHEARSE}.",
    ),
    Cause.WHILE_EVALUATING: (
        "failed while evaluating",
        f"Check that it copes with empty, long and cut-off replies. {_REHEARSE}.",
    ),
    Cause.MEMORY_MIB: (
        "used more memory than its memory_mib",
        "Raise the program's memory_mib in a new plan, or use smaller batches or files.",
    ),
    Cause.SCRATCH_MIB: (
        "wrote more than its scratch_mib, or too many files",
        "Raise the program's scratch_mib in a new plan, or switch off its caches and logs.",
    ),
    Cause.THREADS: (
        "started more threads than its budget",
        "Raise the program's threads in a new plan, or start fewer workers.",
    ),
    Cause.RESPONSE_MIB: (
        "sent more than the plan's response_mib",
        "Raise budgets.response_mib in a new plan, or lower max_new_tokens or thinking_tokens.",
    ),
    Cause.REQUEST_MIB: (
        "sent more than the plan's request_mib",
        "Raise budgets.request_mib in a new plan, or ask fewer or shorter prompts.",
    ),
    Cause.CALLS: (
        "made more calls than the plan allows",
        "Raise budgets.calls in a new plan, or ask fewer prompts.",
    ),
    Cause.MAX_BATCH: (
        "sent a batch that was empty or over max_batch",
        "Call the `model` that `evaluate` is given, which splits batches by itself.",
    ),
}


def cause_words(cause: str) -> str:
    """To follow the name of a program."""
    return f"{_MEANINGS[Cause(cause)][0]} ({cause})"


def advice_for(cause: str) -> str:
    return _MEANINGS[Cause(cause)][1]
