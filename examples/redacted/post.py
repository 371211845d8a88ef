"""For the two notebooks: a private folder each, and a shared one that stands in for email."""

import shutil
import time
from pathlib import Path

_TOP = Path("notebooks.workspace").absolute()
_POST = _TOP / "post"


def home_of(party: str) -> Path:
    (_TOP / party).mkdir(mode=0o700, parents=True)
    _POST.mkdir(exist_ok=True)
    return _TOP / party


def send(name: str, path: Path | str) -> None:
    draft = _POST / f".{name}"
    (shutil.copytree if Path(path).is_dir() else shutil.copyfile)(path, draft)
    draft.rename(_POST / name)


def receive(name: str, seconds: int = 600) -> Path:
    deadline = time.monotonic() + seconds
    while not (_POST / name).exists():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{name} has not come. Is the other notebook running?")
        time.sleep(0.1)
    return _POST / name
