"""Says which extra to install, in place of an ImportError."""

import importlib.util

from orchestrator.protocol.errors import BadInput


def require_extra(extra: str, package: str, purpose: str) -> None:
    if importlib.util.find_spec(package) is None:
        advice = f"In a clone of blindeval, run: pip install '.[{extra}]'"
        raise BadInput("missing_extra", f"{purpose} needs {package}, which is missing", advice)
