import inspect
import json
import pkgutil
import re

import pytest

from orchestrator import generate_keys
from orchestrator.confined.redaction import allow_lists
from orchestrator.confined.redaction.allow_lists import READY_MADE, allow_list
from orchestrator.plan.file import read_plan
from orchestrator.plan.summary import warnings
from tests.support import cli, refusal


def redacted(*functions, **more):
    return {"model": {"shown": "redacted", "allow": {"functions": list(functions)}, **more}}


@pytest.mark.parametrize("name", ["numpy.*", "*", "numpy.sav?", "numpy.[s]ave"])
def test_a_wildcard_is_refused(new_world, name):
    with refusal("bad_plan", "wildcard"):
        new_world(programs=redacted(name))
    with refusal("bad_allow_list", "wildcard"):
        allow_list([name])


@pytest.mark.parametrize(
    ("programs", "cause"),
    [
        (redacted("numpy"), "full public name"),
        (redacted("numpy.tanh.__class__"), "full public name"),
        (redacted("numpy.tanh", shown="open"), "enforced only"),
        (redacted(code="stock:transformers"), "stock program is public"),
    ],
)
def test_a_list_that_would_mislead_is_refused(new_world, programs, cause):
    with refusal("bad_plan", cause):
        new_world(programs=programs)


def test_a_function_beyond_the_ready_made_lists_draws_a_warning(new_world):
    assert warnings(new_world(programs=redacted("numpy.tanh")).plan) == []
    plan = new_world(programs=redacted("numpy.tanh", "numpy.save", "numpy.tanh")).plan
    assert plan.model.program.allow.functions == ("numpy.save", "numpy.tanh")
    assert warnings(plan)[0].endswith("runs code: numpy.save.")


def test_a_plan_holds_exact_names_so_a_changed_list_leaves_it_alone(tmp_path, monkeypatch):
    keys = [f"--{role}={generate_keys(tmp_path / role)[1]}" for role in ("owner", "evaluator")]
    words = ["--model-code=own", "--model-allow=jax", "--model-allow=math.sqrt", "--json"]
    digest = json.loads(cli("blindeval", "plan", "init", *keys, *words, cwd=tmp_path).stdout)
    monkeypatch.setattr(allow_lists, "READY_MADE", {})
    plan = read_plan(tmp_path / "plan.toml")
    assert plan.digest == digest["plan_digest"]
    assert plan.model.program.shown == "redacted"
    assert set(plan.model.program.allow.functions) == {*READY_MADE["jax"], "math.sqrt"}


@pytest.mark.parametrize("library", READY_MADE)
def test_each_listed_name_exists_and_takes_no_file_or_function(library):
    pytest.importorskip(library)
    for name in READY_MADE[library]:
        found = pkgutil.resolve_name(name)
        parameters = re.findall(r"^\s*(\w+ [:(].*)", inspect.getdoc(found) or "", re.MULTILINE)
        risky = re.compile(r"\w+ [:(] ?(\w+ or )?(callable|function|file|path)", re.IGNORECASE)
        assert not any(map(risky.match, parameters)), name
