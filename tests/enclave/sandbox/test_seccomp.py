import ctypes
import ctypes.util
import json
import os
import subprocess
import sys

import pytest

from enclave.sandbox import libc
from enclave.sandbox.bootstrap import seccomp


def test_every_rule_names_a_call_that_the_table_has():
    named = set(
        seccomp._rules(private_network=False, gpu=False, signals_are_scoped=True, may_truncate=True)
    )
    assert named - set(seccomp.table_for("x86_64")[1]) == set()


@pytest.mark.parametrize("machine", sorted(libc.MACHINES))
def test_the_numbers_are_those_of_libseccomp(machine):
    if not (library := ctypes.util.find_library("seccomp")):
        pytest.skip("libseccomp is not installed")
    resolve = ctypes.CDLL(library).seccomp_syscall_resolve_name_arch
    architecture, numbers = seccomp.table_for(machine)
    theirs = {name: resolve(ctypes.c_uint32(architecture), name.encode()) for name in numbers}
    # An older libseccomp lacks the newest calls.
    known = {name: number for name, number in theirs.items() if number >= 0}
    assert len(known) > len(numbers) - 5
    assert known.items() <= numbers.items()
    assert libc.MACHINES[machine] == (numbers["setresuid"], numbers["setresgid"])


TRY_TO_RISE = """
import ctypes, json, os, struct, sys
from enclave.sandbox.bootstrap import seccomp

everywhere = os.sched_getaffinity(0)
os.sched_setaffinity(0, {min(everywhere)})
os.nice(1)
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
state = lambda: dict(
    processors=len(os.sched_getaffinity(0)), nice=os.nice(0), policy=os.sched_getscheduler(0)
)
before = state()
if sys.argv[1] == "confined":
    ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)
    seccomp.restrict(False, False, True, True)
os.sched_setaffinity(0, everywhere)
os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
if os.geteuid() == 0:
    os.setpriority(os.PRIO_PROCESS, 0, before["nice"] - 1)
sched_setattr = {"x86_64": 314, "aarch64": 274}[os.uname().machine]
attributes = struct.pack("=IIQi28x", 48, os.SCHED_OTHER, 0, os.nice(0))
ctypes.CDLL(None).syscall(sched_setattr, 0, attributes, 0)
print(json.dumps([name for name, value in state().items() if value != before[name]]))
"""


def changed(how):
    return set(json.loads(subprocess.check_output([sys.executable, "-c", TRY_TO_RISE, how])))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two processors")
def test_the_calls_that_would_raise_a_program_succeed_and_change_nothing():
    assert changed("unconfined") >= {"processors", "policy"}
    assert changed("confined") == set()
