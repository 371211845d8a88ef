"""The model owner's command and Python API."""

from typing import TYPE_CHECKING

from orchestrator.lazy import exports

if TYPE_CHECKING:
    from owner_client.owner import Owner

__all__ = ["Owner"]

__getattr__ = exports(__name__, {"owner_client.owner": ["Owner"]})
