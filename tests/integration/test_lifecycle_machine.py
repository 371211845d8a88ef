"""Both parties take steps in any order against a real simulator, beside a model of the rules."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from orchestrator.protocol.parties import Role
from tests.peers import reason_of
from tests.support import World, eventually

roles = st.sampled_from(list(Role))
# The score shows which version of each asset the run used.
MODEL = """
    class load:
        def __init__(self, weights): self.text = (weights / "version").read_text()
        def generate(self, requests): return [self.text for _ in requests]
"""
EVALUATION = """
    def evaluate(model, data):
        weights, prompts = model.generate(["?"])[0].text, (data / "version").read_text()
        return {"versions": int(weights) * 100 + int(prompts)}
"""
VERSIONS = {"name": "versions", "range": {"min": "0", "max": "9999", "step": "1"}}


class LifeCycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.world = World(Path(self.folder.name), release={"metrics": [VERSIONS]})
        self.world.use_programs(MODEL, EVALUATION)
        self.world.weights = self.world.write("owner/version", "0")
        self.world.prompts = self.world.write("evaluator/version", "0")
        self.world.through("attest")
        self.versions, self.reviewed = {}, {}
        self.approved, self.collected = set(), set()
        self.outcome = None

    def teardown(self):
        self.world.close()
        self.folder.cleanup()

    def take(self, role, step, expected):
        found = reason_of(getattr(getattr(self.world, role), step))
        assert found == expected
        return found == "ok"

    def end(self, outcome):
        self.outcome = outcome
        eventually(lambda: self.world.owner.status().phase == "releasing")

    def is_open(self):
        return len(self.collected) < 2

    def may_review(self):
        return self.outcome is None and len(self.versions) == 2

    @initialize(steps=st.integers(0, 6))
    def start_part_of_the_way(self, steps):
        """Random steps alone seldom get as far as a run."""
        path = [(step, role) for step in (self.upload, self.review, self.approve) for role in Role]
        for step, role in path[:steps]:
            step(role)

    @precondition(is_open)
    @rule(role=roles)
    def attest(self, role):
        self.take(role, "attest", "out_of_order" if self.outcome else "ok")

    @precondition(is_open)
    @rule(role=roles)
    def upload(self, role):
        version = self.versions.get(role, 0) + 1
        self.world.write(f"{role}/version", str(version))
        if self.take(role, "upload", "out_of_order" if self.outcome else "ok"):
            self.versions[role] = version
            self.approved.clear()

    @precondition(is_open)
    @rule(role=roles)
    def review(self, role):
        if self.take(role, "review", "ok" if self.may_review() else "out_of_order"):
            self.reviewed[role] = dict(self.versions)

    @precondition(is_open)
    @rule(role=roles)
    def approve(self, role):
        current = self.may_review() and self.reviewed.get(role) == self.versions
        if self.take(role, "approve", "ok" if current or role in self.approved else "out_of_order"):
            self.approved.add(role)
        if len(self.approved) == 2 and self.outcome is None:
            self.end("completed")

    @precondition(is_open)
    @rule(role=roles, sure=st.integers(0, 3))
    def abort(self, role, sure):
        if sure == 3 and self.take(role, "abort", "out_of_order" if self.outcome else "ok"):
            self.end("aborted")

    @rule(role=roles)
    def collect(self, role):
        in_turn = role is Role.EVALUATOR or self.collected
        expected = "out_of_order" if not self.outcome else "ok" if in_turn else "not_your_turn"
        if role not in self.collected and self.take(role, "collect", expected):
            self.collected.add(role)
            self.check_result(role)

    def check_result(self, role):
        result = getattr(self.world, role).collect()
        receipt = self.world.verify(result)
        assert (result.outcome, set(receipt.receipt.approvals)) == (self.outcome, self.approved)
        if (role, self.outcome) == (Role.EVALUATOR, "completed"):
            used = self.versions[Role.OWNER] * 100 + self.versions[Role.EVALUATOR]
            assert result.metrics == {"versions": used}

    @invariant()
    def the_vault_holds_secrets_only_until_the_end(self):
        assert bool(self.world.vault_files()) == (bool(self.versions) and self.outcome is None)


@pytest.mark.parametrize("walks", [4, pytest.param(20, marks=pytest.mark.long)])
def test_steps_in_any_order_keep_to_the_rules(walks):
    effort = settings(
        max_examples=walks,
        stateful_step_count=20,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(LifeCycle, settings=effort)
