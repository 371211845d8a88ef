"""Skipped without an NVIDIA GPU. The enclave is the simulator, and the GPU an ordinary one."""

import os
from pathlib import Path

import pytest

from attestation.certificates import VENDOR_ROOTS
from attestation.evidence import EvidenceRefused
from attestation.tdx.gpu.collector import GpuCollector, NvidiaServices
from attestation.tdx.gpu.drivers import Driver
from orchestrator.confined.program import GenerateRequest, Message
from orchestrator.launchers.simulator import simulated_policy
from tests.conformance.machines import Machine
from tests.owner_client.programs.conftest import llama, load, saved  # noqa: F401 (fixtures)

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="no NVIDIA GPU")

RELEASE = {"responses_bytes": 20_000}
WORK = ["product", "compiled_kernel"]
ASKING = """
def evaluate(model, data_dir):
    model.generate({prompts!r}, max_new_tokens=12)
    return {{}}
"""


def replies(machine, folder, prompts, weights=None):
    programs = {"model": {"code": "stock:transformers", "settings": {"dtype": "float32"}}}
    stock = {"programs": programs, "interface": {"context_tokens": 512}} if weights else {}
    with machine.world(folder, release=RELEASE, budgets={"run_seconds": 300}, **stock) as world:
        if weights:
            world.weights = weights
        else:
            world.model_code = Path(__file__).with_name("cuda_program.py")
        result = world.use_programs(evaluation=ASKING.format(prompts=prompts)).evaluate()
    assert result.outcome == "completed"
    return dict(zip(prompts, result.responses, strict=True))


@pytest.mark.parametrize(
    "machine",
    [
        Machine(user, profile, bubblewrap, gpu=True)
        for profile, bubblewrap in [("strict", True), ("strict", False), ("namespaced", True)]
        for user in ("root", "ordinary", "container")
    ],
    ids=str,
)
def test_cuda_works_in_the_sandbox(machine, tmp_path):
    has_its_own_procfs = machine.bubblewrap and machine.user != "container"
    work = WORK + ["product_in_a_child"] * has_its_own_procfs
    assert replies(machine, tmp_path, work) == dict.fromkeys(work, "works")


@pytest.mark.parametrize("bubblewrap", [True, False])
def test_a_program_that_the_plan_gives_no_gpu_finds_none(bubblewrap, tmp_path):
    reply = replies(Machine("root", bubblewrap=bubblewrap), tmp_path, ["product"])["product"]
    assert "_cuda_init" in reply


def test_the_stock_engine_answers_alike_in_and_out_of_the_sandbox(llama, load, tmp_path):  # noqa: F811
    prompts = ["Hi", "Name a colour.", "What is the longest river that you know of?"]
    inside = replies(Machine("container", gpu=True), tmp_path, prompts, llama[0])
    requests = [GenerateRequest((Message("user", each),), max_new_tokens=12) for each in prompts]
    engine = load(llama[0], gpu=True, dtype="float32")
    assert engine.network.device.type == "cuda"
    assert list(inside.values()) == [reply.text for reply in engine.generate(requests)]
    assert all(inside.values())


def test_the_collector_refuses_a_gpu_outside_confidential_mode():
    if Driver().mode().protection != "off":
        pytest.skip("this GPU is in confidential mode")
    services = NvidiaServices("simulated://rim", "simulated://ocsp")
    services.transport = lambda request: pytest.fail("nothing should be fetched")
    collector = GpuCollector(Driver(), services, VENDOR_ROOTS)
    with pytest.raises(EvidenceRefused, match="expected single-gpu, found off") as refused:
        collector.collect(simulated_policy("tdx-h100").gpu, os.urandom(32))
    assert refused.value.reason == "gpu_not_confidential"
