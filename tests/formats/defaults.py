"""What each key means when a file that people write leaves it out."""

from pydantic import TypeAdapter

from attestation.platforms import PLATFORMS
from attestation.policy import Policy
from evaluator_client.judges.spec import Spec
from evaluator_client.programs.worlds.scenario import Scenario
from orchestrator.protocol.plan import Plan


def _defaults(schema, named, path):
    if "default" in schema:
        yield path, schema["default"]
    for key, inner in schema.get("properties", {}).items():
        yield from _defaults(inner, named, f"{path}.{key}")
    within = [
        named.get(schema.get("$ref", "").rpartition("/")[2]),
        *(schema.get(word) for word in ("items", "additionalProperties")),
        *(inner for word in ("anyOf", "oneOf") for inner in schema.get(word, [])),
        *schema.get("patternProperties", {}).values(),
    ]
    for inner in within:
        if isinstance(inner, dict):
            yield from _defaults(inner, named, path)


def defaults():
    """By the key's path, such as "plan.budgets.calls", so that no class's name is pinned."""
    found = {}
    policies = [folder.load("documents").DOCUMENTS[Policy] for folder in PLATFORMS.values()]
    kinds = [("plan", Plan), ("scenario", Scenario), ("judge", Spec)]
    for name, kind in [*kinds, *(("plan.attestation", each) for each in policies)]:
        schema = TypeAdapter(kind).json_schema()
        found.update(_defaults(schema, schema["$defs"], name))
    return found
