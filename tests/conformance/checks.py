"""What the suite gives to each evaluation, and what it requires at the end of every one."""

import base64
import json
import secrets
import shutil
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")
SIDES = ("model", "evaluation")


def new_marker():
    return f"m{secrets.token_hex(6)}"


def furnish(world, program, orders):
    """Give both sides `program`, and each its own orders as its secret."""
    code = world.folder / "inputs" / "code"
    shutil.copytree(PROGRAMS, code, ignore=shutil.ignore_patterns("__pycache__"))
    for entry_file in ("model.py", "evaluate.py"):
        shutil.copyfile(PROGRAMS / program, code / entry_file)
    world.model_code = world.eval_code = code
    world.weights, world.prompts = (
        world.write(f"inputs/{side}/orders.json", json.dumps({"side": side, **orders[side]})).parent
        for side in SIDES
    )


def conclude(world, machine, marker):
    """Run to the end. The enclave must wipe, sign, exit cleanly and let no marker out."""
    owner, evaluator = world.through("approve").collect()
    receipt = world.verify(owner, evaluator).receipt
    machine.require_in_force(receipt)
    assert world.exit_code() == 0
    assert list(world.state.glob("blindeval-vault-*")) == []
    assert marker.encode() not in base64.b64decode(json.loads(owner.receipt.read_text())["payload"])
    for path in world.folder.rglob("*"):
        if path.is_file() and world.folder / "inputs" not in path.parents:
            assert marker.encode() not in path.read_bytes(), path
    assert owner.outcome == evaluator.outcome == receipt.outcome
    return owner, evaluator
