"""Pieces of TOML. A library would write a whole file, and a plan's comments lie between them."""

import json
from collections.abc import Mapping
from typing import Any


def value(given: Any) -> str:
    if isinstance(given, Mapping):
        pairs = (f"{_key(key)} = {value(each)}" for key, each in given.items())
        return f"{{ {', '.join(pairs)} }}" if given else "{}"
    # TOML's strings are JSON's, but for this one character.
    return json.dumps(given, ensure_ascii=False).replace("\x7f", "\\u007f")


def keys(fields: Mapping[str, Any]) -> str:
    return "".join(f"{_key(key)} = {value(each)}\n" for key, each in fields.items())


def table(name: str, fields: Mapping[str, Any]) -> str:
    inner = {key: each for key, each in fields.items() if isinstance(each, Mapping)}
    plain = keys({key: each for key, each in fields.items() if key not in inner})
    return f"[{name}]\n{plain}" + "".join(table(f"{name}.{k}", v) for k, v in inner.items())


def _key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else value(key)
