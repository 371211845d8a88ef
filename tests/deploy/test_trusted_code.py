"""What the trusted process may load, and the sizes that the threat model states.

A module that joins a list here is one more for every security team to read.
"""

import re
import sys

import grimp
import pytest

from deploy import recipe
from orchestrator.protocol.programs import PACKAGES
from tests.support import ROOT, enclave_changed_by


def within(package, names):
    return {package, *(f"{package}.{name}" for name in names.split())}


TRUSTED = {
    "The workload": within(
        "enclave",
        """__main__ alarm approving broker channel front gate hardening http2 identity instance
        intake load_log main pacer releasing responses run screening service sessions shutdown
        supervisor upload uploading vault visible workload""",
    ),
    "Starting and watching programs": within(
        "enclave.sandbox",
        """bubblewrap grants landlock launcher libc privileges process selftest silence syscalls
        watchdog""",
    ),
    "The protocol's rules": within("orchestrator", "lazy")
    | within(
        "orchestrator.protocol",
        """alerts arbiter attempt causes encoding errors exchange formats index lifecycle limits
        manifest merkle plan program receipt redaction release requests roles rpc run_transcript
        sealing signing stock view""",
    ),
    "Evidence, on any platform": within(
        "attestation",
        """binary binding certificates collect errors evidence fetch platform policy proxy refusals
        roots transport verify""",
    ),
    "Confidential Space tokens": within(
        "attestation.tokens", "appraise authenticate claims collector keys verify"
    ),
    "TDX quotes": within(
        "attestation.tdx",
        "appraise authenticate collateral collector configfs eventlog pck pcs quote running verify",
    ),
    "GPU reports": within(
        "attestation.gpu",
        "collector device nscq nvml report revocation rim services topology verify versions",
    ),
}
PROCESS = set().union(*TRUSTED.values())
GENERATED = within("orchestrator.protocol.generated", "broker_pb2 enclave_pb2")
LIBRARIES = set(
    "cryptography dcap_qvl google grpc h2 jwt lxml pydantic pydantic_core signxml".split()
)
# Besides modules of the trusted process. `boot` imports each package before it is confined.
BOOTSTRAP = {"owner_client", "evaluator_client"} | {
    f"enclave.sandbox.{name}" for name in ("prelude", "boot", "seccomp", "probe", "tracer")
}
SHIPPED = {
    name.removesuffix(".py").replace("/", ".").removesuffix(".__init__"): ROOT / name
    for name in recipe.our_files()
}
CONFINED = SHIPPED.keys() - PROCESS - GENERATED - BOOTSTRAP
STOCK = {name for name in CONFINED if name.startswith(("owner_client.", "evaluator_client."))}


@pytest.fixture(scope="module")
def reached_from():
    """Every import counts, even one inside a function, and so does each package on the way."""
    graph = grimp.build_graph(
        *PACKAGES,
        include_external_packages=True,
        exclude_type_checking_imports=True,
        cache_dir=None,
    )

    def reach(*modules):
        found, pending = set(), set(modules)
        while pending:
            found.add(module := pending.pop())
            parent = module.rpartition(".")[0] or module
            pending |= {parent, *graph.find_modules_directly_imported_by(module)} - found
        return found - sys.stdlib_module_names

    return reach


def test_the_trusted_process_can_import_these_modules_alone(reached_from):
    assert reached_from("enclave.__main__") == PROCESS | GENERATED | LIBRARIES


def test_nothing_else_runs_before_a_program_is_confined(reached_from):
    assert reached_from(*BOOTSTRAP, *PACKAGES) - PROCESS == BOOTSTRAP


def test_the_image_holds_nothing_that_the_enclave_and_its_programs_cannot_import(reached_from):
    jobs = [
        "enclave.runner.model",
        "enclave.runner.evaluation",
        "orchestrator.confined.redaction.checker",
    ]
    assert CONFINED - reached_from(*jobs, *STOCK) == set(), "See NEVER_SHIPPED in deploy/recipe.py."


def test_a_whole_evaluation_loads_nothing_more_by_name(new_world, tmp_path):
    listing = tmp_path / "modules"
    note_modules = f"""
        import atexit, pathlib, sys
        atexit.register(lambda: pathlib.Path({str(listing)!r}).write_text(" ".join(sys.modules)))
    """
    with enclave_changed_by(note_modules):
        world = new_world(kind="confidential-space").launch()
    assert world.evaluate().outcome == "completed"
    assert world.exit_code() == 0
    loaded = set(listing.read_text().split())
    ours = {name for name in loaded if name.partition(".")[0] in PACKAGES}
    simulators = {name for name in ours if name.startswith("attestation.simulator")}
    assert "enclave.run.broker" in ours
    assert ours - simulators - PROCESS - GENERATED == {
        "enclave.dev.leftovers",
        "enclave.dev.lenient",
    }
    assert not loaded & {"torch", "transformers", "syft", "syft_restrict", "model", "evaluate"}


PARTS = {
    **TRUSTED,
    "The trusted process": PROCESS,
    "The sandbox's bootstrap": BOOTSTRAP,
    "Runners and the redaction check": CONFINED - STOCK,
    "Stock programs": STOCK,
}


def lines_of(part):
    return sum(SHIPPED[name].read_bytes().count(b"\n") for name in PARTS[part])


@pytest.mark.parametrize("part", PARTS)
def test_the_threat_model_states_the_size(part):
    page = (ROOT / "docs/design/threat-model.md").read_text().replace("**", "")
    (stated,) = re.findall(rf"^\| {part} \| .* \| ([\d,]+) \|$", page, re.MULTILINE)
    share = 0.1 if PARTS[part] <= CONFINED else 0.03
    assert int(stated.replace(",", "")) == pytest.approx(lines_of(part), rel=share, abs=25)
