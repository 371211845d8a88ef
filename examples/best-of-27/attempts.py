"""Plays both parties through 27 attempts, and keeps the best in OUT_DIR/best.

Usage: attempts.py OUT_DIR, which holds both keys, the benchmark and a plan to copy.
"""

import re
import secrets
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evaluator_client import Evaluator
from orchestrator import launch, stop
from owner_client import Owner

HERE, OUT = Path(__file__).parent, Path(sys.argv[1])
ATTEMPTS, ABORTED, BROKEN = 27, 5, 11


def start(number: int) -> tuple[Path, str]:
    """Each attempt has its own weights, plan and SIMULATED enclave."""
    folder = OUT / "attempts" / f"{number:02}"
    folder.mkdir(parents=True)
    (folder / "seed.txt").write_text("not a number" if number == BROKEN else str(number))
    run_id = f'run_id = "{secrets.token_hex(16)}"'
    plan = re.sub(r'run_id = "\w+"', run_id, (OUT / "plan.toml").read_text())
    (folder / "plan.toml").write_text(plan)
    return folder, launch(folder / "plan.toml", folder / "enclave").address


def attempt(number: int, folder: Path, address: str) -> int:
    """Returns how many answers were right, or -1 if no score was released."""
    shared = {"plan": folder / "plan.toml", "enclave": address, "allow_simulated": True}
    owner = Owner(
        folder / "owner.workspace",
        weights=folder / "seed.txt",
        code=HERE / "model.py",
        key=OUT / "owner.key",
        **shared,
    )
    evaluator = Evaluator(
        folder / "evaluator.workspace",
        prompts=OUT / "numbers.txt",
        code=HERE / "evaluate.py",
        key=OUT / "evaluator.key",
        **shared,
    )
    for step in ("attest", "upload", "review"):
        for party in (owner, evaluator):
            getattr(party, step)()
    evaluator.approve()
    if number == ABORTED:
        owner.abort()
    else:
        owner.approve()
    result = evaluator.collect().save_to(folder)
    owner.collect()
    correct = result.metrics["correct"]
    print(f"Attempt {number:2}: {result.outcome}" + (f", {correct} of 100" if correct else ""))
    return -1 if correct is None else correct


def main() -> None:
    scores = {}
    try:
        # The next enclave starts while this one works.
        with ThreadPoolExecutor(1) as launcher:
            started = launcher.submit(start, 1)
            for number in range(1, ATTEMPTS + 1):
                folder, address = started.result()
                if number < ATTEMPTS:
                    started = launcher.submit(start, number + 1)
                scores[folder] = attempt(number, folder, address)
    finally:
        for record in OUT.glob("attempts/*/enclave/enclave.json"):
            stop(record.parent, force=True)
    (OUT / "best").mkdir()
    for name in ("plan.toml", "receipt.json", "evaluator.json"):
        shutil.copy(max(scores, key=scores.__getitem__) / name, OUT / "best")


if __name__ == "__main__":
    main()
