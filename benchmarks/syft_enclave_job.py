"""The demo's baseline: one job over two parties' three rows, in syft-enclave's in-memory mode.

Run as `python -m benchmarks.syft_enclave_job FOLDER`. It prints the job's result last.
"""

import json
import sys
from pathlib import Path

from syft_enclaves import SyftEnclaveClient

_ROWS = {"answers": "a\nb\nc\n", "replies": "a\nb\nx\n"}
_JOB = """
import pathlib
import syft as sy

answers, replies = (
    sy.resolve_dataset_files_path(name, owner_email=owner)[0].read_text().split()
    for name, owner in {owners!r}.items()
)
pathlib.Path("outputs").mkdir(exist_ok=True)
pathlib.Path("outputs/correct.txt").write_text(str(sum(map(str.__eq__, answers, replies))))
"""


def main(folder: Path) -> None:
    clients = SyftEnclaveClient.quad_with_mock_drive_service_connection(use_in_memory_cache=False)
    # It chooses these folders itself. The caller removes them, once the clock has stopped.
    boxes = [str(client.syftbox_folder) for client in clients]
    (folder / "boxes.json").write_text(json.dumps(boxes))
    enclave, *owners, scientist = clients
    owner_of = dict(zip(_ROWS, owners, strict=True))
    for name, owner in owner_of.items():
        mock, private = folder / f"mock-{name}.txt", folder / f"{name}.txt"
        mock.write_text("m\n")
        private.write_text(_ROWS[name])
        users = [scientist.email, enclave.email]
        owner.create_dataset(name, mock, private, users=users, upload_private=True, sync=False)
        owner.share_private_dataset(name, enclave.email)
        owner.sync()
    scientist.sync()
    code = folder / "job.py"
    code.write_text(_JOB.format(owners={name: each.email for name, each in owner_of.items()}))
    datasets = {owner.email: [name] for name, owner in owner_of.items()}
    scientist.submit_python_job(enclave.email, str(code), "score", datasets=datasets)
    enclave.sync()
    enclave.receive_jobs()
    for owner in owners:
        owner.sync()
        owner.approve_job(owner.jobs["score"])
    enclave.sync()
    enclave.run_jobs()
    enclave.distribute_results()
    scientist.sync()
    print(Path(scientist.jobs["score"].output_paths[0]).read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
