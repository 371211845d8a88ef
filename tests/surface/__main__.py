"""Records additions to the public surface: `python -m tests.surface`."""

import argparse
import os
import sys

from tests.support import ROOT
from tests.surface import record


def main(words=None, path=record.RECORD):
    parser = argparse.ArgumentParser(prog="python -m tests.surface", description=__doc__)
    parser.add_argument(
        "--accept-changes",
        action="store_true",
        help="also record removals and changes: only for what is unreleased, or breaks no caller",
    )
    accepts_changes = parser.parse_args(words).accept_changes
    promised, offered = record.recorded(path), record.current()
    broken = record.breaks(promised, offered)
    for line in (*(f"added: {name}" for name in record.additions(promised, offered)), *broken):
        print(line)
    if broken and not accepts_changes:
        sys.exit("That would break a promise, so nothing was recorded.")
    record.write(offered, path)


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(ROOT)
    main()
