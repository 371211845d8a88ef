"""Settings of the process that holds the keys and supervises the programs."""

import resource

from enclave.sandbox import libc


def protect_this_process() -> None:
    """No tracing and no core dump; and adopt all orphans, so that each can be waited for."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    libc.prctl(libc.PR_SET_DUMPABLE, 0)
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
