"""Where a key's records are. They follow the key itself, not a link to it."""

from pathlib import Path


def ledger_path(key: Path) -> Path:
    return _beside(key, "ledger")


def approvals_path(key: Path) -> Path:
    return _beside(key, "approvals")


def witness_path(key: Path) -> Path:
    return approvals_path(key) / "checkpoint.json"


def _beside(key: Path, ending: str) -> Path:
    return Path(f"{key.resolve()}.{ending}")
