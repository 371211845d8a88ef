"""Runs other programs, and says why a build stops."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

_WARNING = re.compile(r"WARNING:|W: ")


class BuildError(Exception):
    """A cause and a next step, for a person."""


class InputUnavailable(BuildError):
    """No mirror offers a file that the lock names."""


class ToolFailed(BuildError):
    """A command exited with an error."""


def run(*words: str | Path, environment: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    except OSError as error:
        raise BuildError(
            f"Cannot run {words[0]}: {error.strerror}. Build on x86-64 Debian or Ubuntu, or "
            "through deploy/Dockerfile."
        ) from None
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if line and not _WARNING.match(line)]
        said = "\n".join(f"  {line}" for line in lines[-8:])
        raise ToolFailed(f"{Path(words[0]).name} failed:\n{said}")
    return done.stdout
