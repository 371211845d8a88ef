"""Wipes the vault of a simulator that was killed. `launch` and `stop` start it, with the path."""

import sys
from pathlib import Path

from enclave.vault import wipe_folder

if __name__ == "__main__":
    wipe_folder(Path(sys.argv[1]))
