"""Coarse progress and capped responses: off unless the plan asks, and then only as it says."""

import contextlib
import json
import os
import re
import select
import subprocess

import pytest

from orchestrator.plan.capacity import capacity_bits
from orchestrator.protocol.parties import Role
from orchestrator.receipt.verification import VerificationFailed, verify_receipt
from tests.support import cli, command_line, eventually

HALFWAY = """
    import time

    def evaluate(model, data_dir):
        model.report_progress(59, 100)
        time.sleep(100)
"""
ECHO = """
    class Model:
        def generate(self, requests):
            return [request.messages[0].content for request in requests]

    def load(weights_dir):
        return Model()
"""
REPLIES = ["plain", 'a "quote",\nlines\u2028and\0nul', "", "żółw 🐢", "x" * 100, "late"]
ASKING = f"""
    def evaluate(model, data_dir):
        model.generate({REPLIES!a})
        return {{"accuracy": 1}}
"""


def test_progress_is_coarse_and_goes_only_to_its_recipient(new_world):
    world = new_world(release={"progress_steps": 4}).use_programs(evaluation=HALFWAY)
    world.through("approve")
    eventually(lambda: world.evaluator.status().progress == (2, 4))
    said = cli("blindeval-evaluator", "status", *world.flags("evaluator")).stdout
    assert "Progress: 2 of 4 steps." in said
    assert world.owner.status().progress is None


def test_progress_draws_a_bar_on_a_terminal(new_world):
    world = new_world(release={"progress_steps": 4}).use_programs(evaluation=HALFWAY)
    world.through("approve")
    screen, terminal = os.openpty()
    command = command_line("blindeval-evaluator", "collect", *world.flags("evaluator"))
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    drawn = bytearray()

    def shows(pattern):
        if select.select([screen], [], [], 0)[0]:
            drawn.extend(os.read(screen, 65536))
        return re.search(pattern, drawn.decode(errors="replace"))

    with contextlib.ExitStack() as stack:
        stack.callback(os.close, screen)
        stack.callback(os.close, terminal)
        collecting = subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment)
        stack.enter_context(collecting)
        stack.callback(collecting.kill)
        eventually(lambda: shows("Running.*━.*50%"))
        world.owner.abort()
        eventually(lambda: shows("Outcome: aborted"))


def test_responses_are_capped_verified_and_for_the_evaluator_alone(new_world):
    world = new_world(release={"responses_bytes": 200}).use_programs(ECHO, ASKING)
    owner, evaluator = world.through("approve").collect()
    assert evaluator.responses == REPLIES[:4]
    assert [reply.item for reply in evaluator.replies] == [f"request {n}" for n in (1, 2, 3, 4)]
    assert evaluator.replies_omitted == 2
    assert "responses" not in json.loads(owner.view.read_text())
    trust = ["--plan", world.plan_file, "--allow-simulated"]
    verdict = cli("blindeval", "verify", evaluator.receipt, "--view", evaluator.view, *trust)
    assert "VERIFIED (SIMULATED)" in verdict.stdout

    genuine = json.loads(evaluator.view.read_text())
    details = genuine["response_details"]
    for forged in (
        {"responses": ["other", *REPLIES[1:4]]},
        {"responses": REPLIES[:4][::-1]},
        {"responses": REPLIES[:3], "response_details": details[:3]},
        {"response_details": details[::-1]},
        {"responses_omitted": 0},
    ):
        view = world.write("forged.json", json.dumps(genuine | forged))
        with pytest.raises(VerificationFailed) as failure:
            verify_receipt(owner.receipt, plan=world.plan_file, views=[view], allow_simulated=True)
        assert failure.value.reason == "view_mismatch"


@pytest.mark.parametrize(
    ("cap", "ending", "outcome"),
    [(0, "return", "completed"), (100, "raise SystemExit #", "evaluation_failed")],
)
def test_no_response_leaves_by_default_or_from_a_failed_run(new_world, cap, ending, outcome):
    world = new_world(release={"responses_bytes": cap})
    result = world.use_programs(ECHO, ASKING.replace("return", ending)).evaluate()
    assert (result.outcome, result.responses) == (outcome, [])


def test_each_release_is_counted_for_its_recipient_alone(new_world):
    releases = ({}, {"progress_steps": 4}, {"responses_bytes": 100})
    usual, progress, responses = (
        {party.role: capacity_bits(plan, party) for party in plan.parties}
        for plan in (new_world(release=release).plan for release in releases)
    )
    assert usual[Role.OWNER] == progress[Role.OWNER] == responses[Role.OWNER]
    assert progress[Role.EVALUATOR] > usual[Role.EVALUATOR]
    assert responses[Role.EVALUATOR] == pytest.approx(usual[Role.EVALUATOR] + 800)
