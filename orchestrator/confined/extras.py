"""Says which extra to install, in place of an ImportError."""

from importlib.util import find_spec

from orchestrator.protocol.errors import BadInput


def require_extra(extra: str, purpose: str, *packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        advice = f"In a clone of blindeval, run: pip install '.[{extra}]'"
        raise BadInput("missing_extra", f"{purpose} needs {', '.join(missing)}", advice)
