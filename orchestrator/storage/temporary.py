"""A temporary folder for secrets, which goes even if its process is killed."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE, Popen

if sys.platform != "win32":
    import fcntl

_MARK = "blindeval-temporary-"
# It lets go of our output, and waits for its input to close.
_JANITOR = 'exec >/dev/null 2>&1; read -r _; rm -rf -- "$0"'


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """A janitor removes it when we die. If that is killed too, the next call does."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_MARK)))
        if sys.platform != "win32":
            _sweep(folder)
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
                fcntl.flock(handle, fcntl.LOCK_EX)
            command = ["/bin/sh", "-c", _JANITOR, str(folder)]
            stack.enter_context(Popen(command, stdin=PIPE, start_new_session=True))
        yield folder


def _sweep(own: Path) -> None:
    for folder in own.parent.glob(f"{_MARK}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY | os.O_NOFOLLOW))
            # An empty one may be so new that its maker has not locked it yet.
            if os.fstat(handle).st_uid == os.getuid() and os.listdir(handle):
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
