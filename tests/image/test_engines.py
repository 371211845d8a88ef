"""The gpu variant's engines run in the sandbox, on the CPU: `make test-image VARIANT=gpu`."""

import contextlib
import re

import pytest

from orchestrator.plan.file import read_plan
from tests.image.container import ImageWorld, image_digest, variant
from tests.image.prepare import small_model
from tests.support import ROOT, cli

pytestmark = pytest.mark.skipif(variant() != "gpu", reason="the base variant has no engines")

EXAMPLES = ROOT / "examples"
QUESTIONS = EXAMPLES / "general-knowledge" / "prompts.csv"
SERVER = "command=transformers serve {weights} --host {host} --port {port} --dtype float32"
TOOLCHAIN = """
import os, subprocess, sysconfig

def evaluate(model, data_dir):
    import syft, torch
    from triton.backends.nvidia import driver

    # What Triton compiles on first use. Linking it would need NVIDIA's real driver.
    source = os.path.join(driver.dirname, "driver.c")
    headers = [f"-I{folder}" for folder in (*driver.include_dirs, sysconfig.get_path("include"))]
    subprocess.run(["gcc", "-shared", "-fPIC", source, *headers, "-o", "shim.so"], check=True)
    return {"accuracy": int("sm_90" in torch._C._cuda_getArchFlags())}
"""


@pytest.mark.parametrize(
    ("prompts", "options", "metric"),
    [
        (QUESTIONS, [], "accuracy"),
        (QUESTIONS, ["--model-code=stock:server", f"--model-setting={SERVER}"], "accuracy"),
        (EXAMPLES / "inspect" / "tasks", ["--eval-code=stock:inspect"], "accuracy"),
        (
            EXAMPLES / "lm-eval" / "tasks",
            ["--eval-code=stock:lm-eval", "--metric=pick_ending/acc:0:1:0.001"],
            "pick_ending/acc",
        ),
    ],
    ids=["transformers", "server", "inspect", "lm-eval"],
)
def test_a_stock_program_scores_a_real_model(tmp_path, prompts, options, metric):
    with contextlib.closing(ImageWorld(tmp_path)) as world:
        world.plan_file.unlink()
        keys = ["--owner=owner.pub", "--evaluator=evaluator.pub", "--simulate=confidential-space"]
        cli("blindeval", "plan", "init", *keys, "--max-new-tokens=32", *options, cwd=tmp_path)
        text = re.sub("sha256:[0-9a-f]{64}", image_digest(), world.plan_file.read_text())
        world.plan_file.write_text(text)
        world.plan = read_plan(world.plan_file)
        world.weights, world.prompts = small_model(), prompts
        world.model_code = world.eval_code = None
        result = world.evaluate()
    assert result.outcome == "completed"
    assert result.metrics[metric] > 0.3


def test_a_program_has_syft_kernels_for_the_h100_and_tritons_compiler(tmp_path):
    with contextlib.closing(ImageWorld(tmp_path)) as world:
        assert world.use_programs(evaluation=TOOLCHAIN).evaluate().metrics == {"accuracy": 1}
