"""An evaluation program written for PySyft. It gets the mock half at home, and the private half in
the enclave.
"""

import json

import syft as sy


def evaluate(model, data_dir):
    files = sy.resolve_dataset_files_path("quiz", owner_email="evaluator@example.org")
    items = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    replies = model.generate([item["prompt"] for item in items])
    pairs = zip(replies, items, strict=True)
    correct = sum(reply.text.lower() == item["answer"].lower() for reply, item in pairs)
    return {"accuracy": correct / len(items), "items": len(items)}
