"""One encoding for everything that is hashed or signed, and the version of each stored format."""

import hashlib
import json
from enum import Enum
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, ValidationError
from pydantic_core import CoreSchema, core_schema

from orchestrator.protocol.errors import BadInput, Refused

PROTOCOL_VERSION = 1
# It is in every stored digest and signature, so it stays as it is when the protocol moves on.
_LABEL_PREFIX = "blindeval/1/"

Hex = Annotated[str, Field(pattern=r"^(?:[0-9a-f]{2})+$", max_length=8192)]
Hex32 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
# Seconds since 1970, up to the year 9999.
Clock = Annotated[int, Field(ge=0, lt=253_402_300_800)]


def labelled(label: str, *fields: bytes) -> bytes:
    """Join fields so that no other label or split of the same bytes gives the same result."""
    parts = ((_LABEL_PREFIX + label).encode(), *fields)
    return b"".join(len(part).to_bytes(8, "big") + part for part in parts)


def digest(label: str, *fields: bytes) -> bytes:
    return hashlib.sha256(labelled(label, *fields)).digest()


def u64(number: int) -> bytes:
    return number.to_bytes(8, "big")


def canonical_json(value: Any) -> bytes:
    """RFC 8785 for our documents, which hold no floats and only ASCII keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.encode()


def describe_invalid(error: ValidationError) -> str:
    """Say where and why a document is invalid, without quoting its values."""
    problems = []
    for problem in error.errors(include_input=False, include_url=False)[:5]:
        place = ".".join(str(part)[:64] for part in problem["loc"])
        cause = {"extra_forbidden": "unknown key", "missing": "missing"}.get(
            problem["type"], problem["msg"].removeprefix("Value error, ")
        )
        problems.append(f"{place}: {cause}" if place else cause)
    return "; ".join(problems)


def added(default: Any, **rules: Any) -> Any:
    """A field that a released document lacks. At its default, which means "as before", it is left
    out of the encoding, so that the older document keeps its digest."""
    return Field(default=default, exclude_if=lambda value: value == default, **rules)


class Document(BaseModel):
    """Immutable data with exactly one encoding. Unknown keys and loose types are errors.

    A released document must encode to the same bytes for ever, so its keys and their defaults
    never change. A later field is declared with `added`. See docs/reference/formats.md.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)

    def encode(self) -> bytes:
        return canonical_json(self.model_dump(mode="json", by_alias=True))

    @classmethod
    def decode(cls, data: bytes, source: object = None) -> Self:
        """Accept only what `encode` would write, so that a signature has one reading."""
        name = cls.__name__.lower()
        try:
            document = cls.model_validate_json(data, context=source)
        except ValidationError as error:
            raise Refused("malformed", f"invalid {name}: {describe_invalid(error)}") from None
        if document.encode() != data:
            raise Refused("malformed", f"the {name} is not in canonical form")
        return document


class Format(Enum):
    """What to call it, and the version that this release writes. It reads all earlier ones too.

    A document declares `version: Annotated[int, Format.PLAN]`. That refuses a newer one ahead of
    any other fault in it, or in a document around it. The validation's context names the file.
    """

    PLAN = "plan", 2
    HALF = "half", 1
    RECEIPT = "receipt", 2
    VIEW = "view", 2
    SEALED_RESULT = "sealed result", 1
    KEY = "key", 1
    POLICY = "standing policy", 1
    SALT = "salt", 1
    WORKSPACE = "workspace record", 2
    SEALED_COPY = "sealed copy", 1
    INTERFACE = "model interface", 2
    LEDGER = "ledger", 2
    LEDGER_EXPORT = "ledger export", 2
    KEY_RECORD = "key's record", 1
    ARBITER = "arbiter's keys", 1
    CASE_EVENTS = "case events", 2
    TRANSCRIPT = "run's transcript", 2
    FINDINGS = "arbiter's findings", 1
    LAUNCH = "launch record", 1
    PREEMPTION = "record of a pre-emption", 1
    JUDGE = "judge's settings", 1
    SCENARIO = "scenario", 1
    ACTION_LOG = "action log", 1

    def __init__(self, words: str, version: int) -> None:
        self.words, self.version = words, version

    @property
    def tag(self) -> str:
        return "blindeval-" + self.name.lower().replace("_", "-")

    @property
    def heading(self) -> dict[str, Any]:
        """The first keys of a JSON file that travels alone."""
        return {"format": self.tag, "version": self.version}

    def refuse_newer(self, fields: object, source: object = None) -> None:
        """For a parsed file. Any other fault in it is its reader's to find."""
        if not isinstance(fields, dict) or fields.get("format", self.tag) != self.tag:
            return
        if isinstance(version := fields.get("version"), int) and version > self.version:
            raise BadInput(
                "newer_format",
                f"a newer blindeval wrote the {self.words}{f' in {source}' if source else ''}: "
                f"its version is {version}, and this one reads up to {self.version}",
                "Upgrade blindeval. That file was left as it is.",
            )

    def __get_pydantic_core_schema__(self, _: Any, __: GetCoreSchemaHandler) -> CoreSchema:
        def known(version: int, info: core_schema.ValidationInfo) -> int:
            self.refuse_newer({"version": version}, info.context)
            return version

        return core_schema.with_info_after_validator_function(known, core_schema.int_schema(ge=1))
