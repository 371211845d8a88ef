"""The plan's reference has every key of the model, with its default, and no other."""

import json
import re
import typing

import pytest
from pydantic import BaseModel

from attestation.confidential_space.documents import ConfidentialSpacePolicy
from attestation.tdx.documents import TdxPolicy
from orchestrator.protocol.plan import Plan
from tests.support import ROOT


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for each in typing.get_args(annotation) for model in models_in(each)]


def defaults_of(model, prefix=""):
    """Each key's dotted path, and its default as the reference spells it."""
    for name, field in model.model_fields.items():
        name = field.alias or name
        if inner := models_in(field.annotation):
            for each in inner:
                yield from defaults_of(each, f"{prefix}{name}.")
        elif field.is_required():
            yield prefix + name, ""
        else:
            yield prefix + name, "None" if field.default is None else json.dumps(field.default)


def rows_of(section):
    for keys, second in re.findall(r"^\| (`.*?`) \|(.*?)\|", section, re.MULTILINE):
        for key in re.findall("`(.*?)`", keys):
            yield key, second.strip(" `")


def test_every_key_and_default():
    documented = {}
    for section in (ROOT / "docs/reference/plan.md").read_text().split("\n## ")[1:]:
        title = section.partition("\n")[0]
        tables = [""] if title == "Top level" else re.findall(r"\[([a-z.]*[a-z])[.A-Z]*\]", title)
        for table in tables:
            documented |= {f"{table}.{key}".lstrip("."): text for key, text in rows_of(section)}
    keys = {key: text for key, text in defaults_of(Plan) if not key.startswith("attestation.")}
    assert documented == keys


@pytest.mark.parametrize("kind", [TdxPolicy, ConfidentialSpacePolicy])
def test_every_key_of_the_policy(kind):
    page = (ROOT / "docs/design/attestation.md").read_text()
    documented = dict(rows_of(page.split("\n## Policy\n")[1].split("\n## ")[0]))
    assert {key.removeprefix("gpu.") for key, _ in defaults_of(kind)} <= documented.keys()
