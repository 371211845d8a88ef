"""Runs one stage of the bootstrap. It is started by path, as `__main__.py STAGE SPEC`."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[3]))
    spec, stage = sys.argv.pop(), sys.argv.pop()
    importlib.import_module(f"enclave.sandbox.bootstrap.{stage}").main(spec)
