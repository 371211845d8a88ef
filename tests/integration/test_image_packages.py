"""A rehearsal lets a program import only what it could import in the enclave's image."""

from unittest import mock

from orchestrator.launchers.deployment import production_policy
from orchestrator.party.rehearsal import modules_missing_from
from tests.support import refusal

MODEL = """
    import {module}

    class Model:
        def generate(self, requests):
            return ["hello" for _ in requests]

    def load(weights_dir):
        return Model()
"""


def test_a_package_that_is_installed_only_here_fails_the_rehearsal(world):
    world.use_programs(MODEL.format(module="tomli_w"))
    with refusal("rehearsal_failed", "image lacks tomli_w"):
        world.owner.rehearse().require_success()
    with mock.patch("orchestrator.party.rehearsal.modules_missing_from", return_value=set()):
        assert world.owner.rehearse().succeeded


def test_a_program_can_bring_its_own_copy(world):
    world.use_programs(MODEL.format(module="tomli_w; tomli_w.OWN_COPY"))
    world.model_code = world.write("model-code/tomli_w.py", "OWN_COPY = True").parent
    assert world.owner.rehearse().succeeded


def test_a_real_plan_is_told_which_variant_its_program_needs(new_world):
    policy = production_policy("sha256:" + "ab" * 32, "google-pki", False, ["agreed"], [])
    world = new_world(
        kind="confidential-space", host_name="Host", attestation=policy.model_dump(mode="json")
    )
    rehearsal = world.use_programs(MODEL.format(module="jinja2")).owner.rehearse()
    assert rehearsal.succeeded
    assert rehearsal.warnings == (
        "The program imports jinja2, so it needs the image's gpu variant.",
    )


def test_nothing_that_our_own_code_imports_is_hidden():
    ours = {"google", "grpc", "jwt", "pydantic", "math_verify", "enclave", "orchestrator"}
    assert not ours & modules_missing_from("base")
