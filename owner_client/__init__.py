"""The model owner's command and Python API. The image has this file, but not `Owner`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from owner_client.owner import Owner

__all__ = ["Owner"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("owner_client.owner").Owner
