"""Uses the commands as a script would, and checks the JSON and the exit codes that it gets.

The parties and the reader are on one system. The simulator and the rehearsal are on Linux.
"""

import contextlib
import json
import tempfile
from pathlib import Path

from tests.portability.machine import Machine

PROGRAMS = Path(__file__).parent / "programs"
_PLAN = (
    "--owner owner.pub --evaluator evaluator.pub --model-code own --eval-code own "
    "--eval-shown open --call generate --call loglikelihood --metric accuracy:0:1:0.01"
)
_INPUTS = {
    "owner": "--key owner.key --weights weights --code model.py",
    "evaluator": "--key evaluator.key --prompts prompts --code evaluate.py",
}
_ANCHORS = "--plan plan.toml --allow-simulated"


class Tour:
    def __init__(self, home, linux):
        self.home, self.linux = home, linux
        self.printed = ""

    def ask(self, verb, options="", *, on=None, code=0):
        found, out, errors = (on or self.home).run(*verb.split(), *options.split(), "--json")
        assert found == code, (verb, found, out, errors)
        fields = json.loads(out)
        assert not code or fields["error"].keys() >= {"reason", "message", "advice"}
        return fields

    def read(self, verb, options=""):
        """As a person would, without --json."""
        code, out, errors = self.home.run(*verb.split(), *options.split())
        assert code == 0, (verb, code, out, errors)
        self.printed += out

    def both(self, verb, options="", code=0):
        for role in ("evaluator", "owner"):
            self.ask(
                f"blindeval-{role} {verb}",
                options.format(role=role, inputs=_INPUTS[role]),
                code=code,
            )

    @contextlib.contextmanager
    def enclave(self, plan):
        address = self.ask("blindeval launch", f"--plan {plan}", on=self.linux)["address"]
        try:
            yield address
        finally:
            self.ask("blindeval stop", "--force", on=self.linux)


def _before_launch(tour):
    for role in ("owner", "evaluator"):
        tour.ask("blindeval keygen", f"{role} --name {role}-评估")
    tour.ask("blindeval plan init", _PLAN)
    tour.ask("blindeval plan show", "plan.toml")
    tour.read("blindeval plan show", "plan.toml")
    tour.ask("blindeval-evaluator check", f"--plan plan.toml {_INPUTS['evaluator']}", code=1)
    tour.ask("blindeval policy set", "--key evaluator.key --open-code")
    tour.ask("blindeval policy allow", "plan.toml --key evaluator.key")
    tour.both("check", "--plan plan.toml {inputs}")
    tour.both("mock")
    tour.ask("blindeval-evaluator rehearse", on=tour.linux)
    tour.both("seal")
    tour.read("blindeval-owner review", "--ahead evaluate.py")
    tour.read("blindeval-owner approve", "--ahead")


def _evaluation(tour, address):
    tour.ask("blindeval-owner attest", f"--enclave {address}", code=1)
    tour.both("attest", f"--enclave {address} --allow-simulated")
    tour.both("upload")
    tour.both("review")
    tour.both("status")
    tour.both("approve")
    tour.both("collect", "--wait --out {role}-out")
    tour.both("run", "--yes")


def _aborted_evaluation(tour):
    """With the other kind of evidence, and with `run` for the first steps."""
    tour.ask("blindeval plan init", f"{_PLAN} --simulate confidential-space --out second.toml")
    with tour.enclave("second.toml") as address:
        given = f"--plan second.toml --enclave {address} --allow-simulated"
        first = f"--workspace owner-2 {given} {_INPUTS['owner']}"
        for verb in ("attest", "upload"):
            tour.ask(f"blindeval-owner {verb}", first)
        nobody_answers = f"--workspace evaluator-2 {given} {_INPUTS['evaluator']}"
        tour.ask("blindeval-evaluator run", nobody_answers, code=2)
        tour.ask("blindeval-owner abort", "--workspace owner-2")
        tour.both("collect", "--workspace {role}-2 --wait", code=1)


def _afterwards(tour):
    receipt, key = "evaluator-out/receipt.json", "--key evaluator.key"
    tour.ask("blindeval verify", receipt, code=2)
    tour.ask("blindeval verify", f"{receipt} --plan plan.toml", code=1)
    raised = f"{key} {_ANCHORS} --receipt {receipt} --reason contamination"
    case = tour.ask("blindeval case raise", raised)["id"]
    tour.ask("blindeval case list", key)
    tour.ask("blindeval case show", f"{case} {key}")
    tour.ask("blindeval case act", f"{case} {key} --note seen")
    tour.ask("blindeval case resolve", f"{case} {key} --revoke")
    tour.ask("blindeval ledger add-benchmark", f"other {key}")
    tour.ask("blindeval ledger budget", f"{key} --attempts 5")
    tour.ask("blindeval ledger list", key)
    tour.ask("blindeval ledger export", f"{key} --receipt {receipt} --out export.jsonl")
    tour.ask("blindeval ledger verify", key)
    everything = f"{receipt} {_ANCHORS} --view evaluator-out/evaluator.json --ledger export.jsonl"
    verified = tour.ask("blindeval verify", everything)
    assert verified["views"] == {"evaluator": {"accuracy": 1}}, "a program was handed otherwise"
    tour.read("blindeval verify", everything)
    tour.ask("blindeval report", everything)


def take(platform):
    with (
        tempfile.TemporaryDirectory() as folder,
        Machine(platform, folder) as home,
        Machine("linux", folder) as linux,
    ):
        for asset in ("weights", "prompts"):
            Path(folder, asset).mkdir()
            Path(folder, asset, "word.txt").write_text("polly", encoding="utf-8")
        for program in PROGRAMS.glob("*.py"):
            Path(folder, program.name).write_bytes(program.read_bytes())
        tour = Tour(home, linux)
        _before_launch(tour)
        with tour.enclave("plan.toml") as address:
            _evaluation(tour, address)
        _aborted_evaluation(tour)
        _afterwards(tour)
    return tour
