"""Uses the real commands until every stored format has been written."""

import contextlib
import http.server
import json
import os
import shlex
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from orchestrator.storage.keys import read_public_key
from tests.formats.defaults import defaults
from tests.formats.kept import EPISODE, PASSPHRASE, PLACEHOLDER
from tests.formats.plan_facts import plan_facts
from tests.orchestrator.launchers.conftest import Cloud
from tests.support import ROOT, cli

ROLES = ("owner", "evaluator")
KEYS = "worthless-keys"
PARTIES = f"--owner {KEYS}/owner.pub --evaluator {KEYS}/evaluator.pub"

_INPUTS = {
    "weights/word.txt": "Très bien",
    "prompts/questions.txt": "How are you?\nHow was the soup?\n",
    "model.py": """\
def twice(word):
    return word + ", " + word  # syft-restrict: hide


class Parrot:
    def __init__(self, word):
        self.word = word

    def generate(self, requests):
        return [twice(self.word) for request in requests]


def load(weights_dir):
    return Parrot((weights_dir / "word.txt").read_text("utf-8"))
""",
    "evaluate.py": """\
def evaluate(model, data_dir):
    replies = model.generate((data_dir / "questions.txt").read_text().splitlines())
    return {"accuracy": 0.76, "items": len(replies)}
""",
    "passphrase.txt": PASSPHRASE,
    "notify.sh": "#!/bin/sh\ncat >/dev/null\n",
}
# Users write these themselves.
_COPIED = {
    "examples/gamed-grader/model.py": "gamed/model.py",
    "examples/gamed-grader/prompts.csv": "gamed/prompts.csv",
    "examples/gamed-grader/weights/cities.txt": "gamed/weights/cities.txt",
    "examples/judge/judge.toml": "judge.toml",
    "tests/formats/every_key_scenario.toml": "scenario.toml",
}


def run(line, code=0, **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **options}
    command, *words = shlex.split(line)
    place = words.index("--") if "--" in words else len(words)
    words.insert(place, "--json")
    return json.loads(cli(command, *words, code=code, env=environment).stdout)


def _write_inputs():
    texts = {to: (ROOT / name).read_text("utf-8") for name, to in _COPIED.items()}
    for name, text in (_INPUTS | texts).items():
        Path("inputs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("inputs", name).write_text(text, "utf-8")
    Path("inputs/notify.sh").chmod(0o700)


class _Accepting(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(204)
        self.end_headers()


def _keys():
    for who in (*ROLES, "arbiter"):
        run(f"blindeval keygen {KEYS}/{who} --name 'WORTHLESS test {who}'")
    locked = "--name 'WORTHLESS locked key' --passphrase-file inputs/passphrase.txt"
    run(f"blindeval keygen {KEYS}/locked {locked}")
    run(f"blindeval case arbiter --key {KEYS}/arbiter.key")
    run(f"blindeval case notify --key {KEYS}/evaluator.key -- inputs/notify.sh")
    run(f"blindeval ledger budget --key {KEYS}/evaluator.key --attempts 27")
    with http.server.HTTPServer(("127.0.0.1", 0), _Accepting) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        Path("inputs/hook.txt").write_text(f"http://127.0.0.1:{server.server_port}/worthless")
        run(f"blindeval case notify --key {KEYS}/locked.key --webhook-file inputs/hook.txt")


def _plan(name, options, *changes):
    plan = Path(name, "plan.toml")
    run(f"blindeval plan init {PARTIES} --out {plan} --model-code own {options}")
    for old, new in changes:
        assert old in plan.read_text("utf-8")
        plan.write_text(plan.read_text("utf-8").replace(old, new), "utf-8")
    for role in ROLES:
        run(f"blindeval policy allow {plan} --key {KEYS}/{role}.key")
    Path(name, "plan-facts.json").write_text(json.dumps(plan_facts(plan), indent=2) + "\n")


def _party(name, role, verb, code=0):
    known = f"--workspace {name}/{role}.workspace --plan {name}/plan.toml --key {KEYS}/{role}.key"
    return run(f"blindeval-{role} {verb} {known}", code)


def _evaluate(name, given, code):
    for role, mock in zip(ROLES, ("mock-interface.json", "mock-prompts.jsonl"), strict=True):
        _party(name, role, f"mock {given[role]} --out {name}/{mock}")
    state = f"--state {name}/enclave"
    address = run(f"blindeval launch --plan {name}/plan.toml {state}")["address"]
    try:
        for verb in (
            f"attest --enclave {address} --allow-simulated",
            "upload",
            "review",
            "approve",
        ):
            for role in ROLES:
                _party(name, role, verb)
        for role in reversed(ROLES):
            collected = _party(name, role, f"collect --out {name}/result", code)
    finally:
        run(f"blindeval stop {state} --force")
    return collected


def _completed_run():
    metrics = "--metric accuracy:0:1:0.01 --metric items:0:100:1 --metric absent:0:1:1"
    programs = "--model-allow arithmetic --eval-code own --eval-shown open"
    responses = ("responses_bytes = 0", "responses_bytes = 200")
    _plan("completed", f"{programs} {metrics} --ladder accuracy:0.05", responses)
    given = {
        "owner": f"--weights inputs/weights --code inputs/model.py --salt {KEYS}/weights.salt",
        "evaluator": "--prompts inputs/prompts --code inputs/evaluate.py",
    }
    _party("completed", "evaluator", f"rehearse {given['evaluator']}")
    _evaluate("completed", given, code=0)


def _held_run_and_its_case():
    arbiter = f"--arbiter {KEYS}/arbiter.arbiter --transcript-mib 1"
    smaller = ("transcript_bytes = 1048576", "transcript_bytes = 32768")
    _plan(
        "held", f"--simulate confidential-space {arbiter} --eval-setting scorer=contains", smaller
    )
    given = {
        "owner": "--weights inputs/gamed/weights --code inputs/gamed/model.py",
        "evaluator": "--prompts inputs/gamed/prompts.csv",
    }
    case = _evaluate("held", given, code=1)["case"]
    evaluator = f"--key {KEYS}/evaluator.key"
    measures = "--quarantine weights --suspend owner --hold-scorer --note 'Every city, each time.'"
    run(f"blindeval case act {case} {evaluator} {measures}")
    run(f"blindeval ledger export {evaluator} --all --out ledger.jsonl")
    as_arbiter = f"{case} --key {KEYS}/arbiter.key --ledger ledger.jsonl"
    evidence = "--receipt held/result/receipt.json --prompts inputs/gamed/prompts.csv"
    kept = "--findings held/findings.json --out held/rescored.json"
    run(f"blindeval case rescore {as_arbiter} {evidence} {kept} --allow-simulated")
    run(f"blindeval case resolve {as_arbiter} --uphold --out held/ruling.json")
    run(f"blindeval case file held/rescored.json held/ruling.json {evaluator}")
    run(f"blindeval ledger export {evaluator} --all --out ledger.jsonl")


def _sealed_before_launch():
    _plan("sealed", "--eval-code own")
    _party("sealed", "owner", "seal --weights inputs/weights --code inputs/model.py")


def _episode_of_a_world():
    files = "--log action-log.jsonl --out replay.html"
    run(f"blindeval-evaluator replay inputs/scenario.toml {EPISODE} {files}")


def _launched_in_a_stand_in_for_the_cloud():
    keys = [read_public_key(Path(KEYS, f"{role}.pub"))[0] for role in ROLES]
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Cloud(Path(folder), keys)) as cloud,
    ):
        cloud.enclave_listens()
        flags = f"--plan {folder}/plan.toml --state cloud {shlex.join(cloud.flags())}"
        run(f"blindeval launch {flags}", PATH=str(cloud.tools))


def _leave_nothing_of_this_machine(folder):
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        if path.suffix in (".log", ".html") or path.name.endswith("lock"):
            path.unlink()
            continue
        data = path.read_bytes().replace(bytes(folder), PLACEHOLDER)
        for place in (ROOT, sys.prefix, f"{tempfile.gettempdir()}/"):
            assert os.fsencode(place) not in data, path
        path.write_bytes(data)
    for cache in folder.rglob("__pycache__"):
        shutil.rmtree(cache)


def make_fixtures(folder):
    with contextlib.chdir(folder):
        Path("defaults.json").write_text(json.dumps(defaults(), indent=2) + "\n")
        _write_inputs()
        _keys()
        _completed_run()
        _sealed_before_launch()
        _held_run_and_its_case()
        _episode_of_a_world()
        _launched_in_a_stand_in_for_the_cloud()
    _leave_nothing_of_this_machine(folder)
