"""What the trusted process may load. Whatever joins it is more for every security team to read."""

import pytest

from orchestrator.protocol.programs import PACKAGES
from tests.deploy.trusted import SHIPPED, bootstrap, folder_of, process, reached_from
from tests.support import enclave_changed_by

FOLDERS = {
    *("attestation", "enclave", "enclave/run", "enclave/sandbox", "enclave/server"),
    *("orchestrator", "orchestrator/protocol", "orchestrator/protocol/generated"),
}
LIBRARIES = {"cryptography", "google", "grpc", "h2", "pydantic", "pydantic_core"}
BY_PLATFORM = {
    "confidential-space": ({"attestation/confidential_space"}, {"jwt"}),
    "tdx": ({"attestation/tdx", "attestation/tdx/gpu"}, {"dcap_qvl", "lxml", "signxml"}),
}
TRUSTED = set().union(*map(process, BY_PLATFORM))


@pytest.mark.parametrize("platform", BY_PLATFORM)
def test_the_trusted_process_can_import_these_folders_and_libraries_alone(platform):
    folders, libraries = BY_PLATFORM[platform]
    modules = process(platform)
    assert {folder_of(name) for name in modules & SHIPPED.keys()} == FOLDERS | folders
    assert modules - SHIPPED.keys() == LIBRARIES | libraries


def test_nothing_else_runs_before_a_program_is_confined():
    assert bootstrap() <= SHIPPED.keys(), "It has only the standard library."
    others = {name for name in bootstrap() - TRUSTED if ".bootstrap" not in name}
    assert others == {"owner_client", "evaluator_client"}


def test_the_image_holds_nothing_that_the_enclave_and_its_programs_cannot_import():
    by_name = ("enclave.runner", "owner_client.programs", "evaluator_client.programs")
    jobs = ["orchestrator.confined.redaction.checker", "evaluator_client.sample_sandbox.agent"]
    jobs += [
        "evaluator_client.marking.maths_worker",
        *(n for n in SHIPPED if n.startswith(by_name)),
    ]
    unused = SHIPPED.keys() - TRUSTED - bootstrap() - reached_from(*jobs)
    assert not unused, "See NEVER_SHIPPED in deploy/recipe.py."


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
    assert "enclave.run.broker" in ours
    # The simulator's own modules, and whatever they import, are not in production.
    marks = (".dev.", ".simulator", ".catalog")
    simulator = reached_from(*(name for name in ours if any(mark in name for mark in marks)))
    assert ours <= process("confidential-space") | simulator
    assert not loaded & {"torch", "transformers", "syft", "syft_restrict", "model", "evaluate"}
