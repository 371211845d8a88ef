"""Describes each exported name, its members and their signatures."""

import enum
import functools
import importlib
import inspect
import sys
import types
import typing

from orchestrator.protocol.encoding import Document
from orchestrator.protocol.parties import Role
from tests.surface.programs import evaluate, model

MODULES = ("orchestrator", "owner_client", "evaluator_client", "evaluator_client.worlds")
# Users make these. Any other class is only handed to them, so its constructor is private.
CONSTRUCTED = set(
    """
    Owner Evaluator GenerateRequest Generation LikelihoodRequest Likelihood Message Tool ToolCall
    Call Effect
    """.split()
)
# Our own modules use these across packages. They are left out, and so not promised.
_NOT_PROMISED = (".exit_code", ".parts", ".to_json", ".launch(_without_layers)")
_SHOWN_DEFAULTS = (type(None), bool, int, float, str, tuple)


class PrivateType(Exception):
    pass


def exported():
    modules = map(importlib.import_module, MODULES)
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}


def describe():
    surface = {}
    for name, thing in exported().items():
        describer = _class if inspect.isclass(thing) else _function
        surface |= describer(f"python {name}", thing)
    # The tour runs these two programs, which check what they are handed.
    surface |= _function(f"program {Role.OWNER.entry_file} load", model.load)
    surface |= _function(f"program {Role.EVALUATOR.entry_file} evaluate", evaluate.evaluate)
    for method in (model.Parrot.generate, model.Parrot.loglikelihood):
        surface |= _function(f"program {Role.OWNER.entry_file} .{method.__name__}", method)
    return {name: terms for name, terms in surface.items() if not name.endswith(_NOT_PROMISED)}


def _class(name, kind):
    bases = [base.__name__ for base in kind.__mro__[1:] if _is_public(base) and _is_told(base)]
    surface = {name: "class" + "".join(f", a kind of {base}" for base in bases[:1])}
    if issubclass(kind, enum.Enum):
        return surface | {f"{name}.{member.name}": repr(member.value) for member in kind}
    if kind.__name__ in CONSTRUCTED:
        surface |= _parameters(name, kind.__init__)
    members = {member: inspect.getattr_static(kind, member) for member in dir(kind)}
    attributes = _attributes(kind)
    plumbing = (
        {*dir(Document), "bits_for", "lifetime_bits_for"} if issubclass(kind, Document) else ()
    )
    for member in {*members, *attributes}:
        if member.startswith("_") or hasattr(Exception, member) or member in plumbing:
            continue
        found = members.get(member)
        if isinstance(found, property | functools.cached_property):
            getter = found.fget if isinstance(found, property) else found.func
            surface[f"{name}.{member}"] = _spelled(typing.get_type_hints(getter)["return"])
        elif member in attributes:
            surface[f"{name}.{member}"] = _spelled(attributes[member])
        elif inspect.isroutine(method := getattr(kind, member)):
            surface |= _function(f"{name}.{member}", method)
        else:
            surface[f"{name}.{member}"] = repr(found)
    return surface


def _is_told(base):
    return base is not object and base not in (typing.Protocol, typing.Generic)


def _attributes(kind):
    """Those that are declared, and those that a constructor sets."""
    hints = typing.get_type_hints(kind)
    init = kind.__init__
    if inspect.isfunction(init) and not hints.keys() & set(init.__code__.co_varnames):
        given = typing.get_type_hints(init)
        hints |= {name: given[name] for name in init.__code__.co_names if name in given}
    return hints


def _function(name, function):
    returned = _spelled(typing.get_type_hints(function)["return"])
    return {name: f"function, returns {returned}"} | _parameters(name, function)


def _parameters(name, function):
    hints = typing.get_type_hints(function)
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    surface = {}
    for position, parameter in enumerate(listed, start=1):
        default = parameter.default
        shown = (
            repr(default) if isinstance(default, _SHOWN_DEFAULTS) else _made(function, parameter)
        )
        terms = [
            "required" if default is parameter.empty else f"default {shown}",
            parameter.kind.description.replace("positional or keyword", f"position {position}"),
            _spelled(hints[parameter.name]),
        ]
        surface[f"{name}({parameter.name})"] = ", ".join(terms)
    return surface


def _made(init, parameter):
    """A dataclass's default that comes from a factory."""
    kinds = (kind for kind in exported().values() if getattr(kind, "__init__", None) is init)
    fields = getattr(next(kinds, None), "__dataclass_fields__", {})
    factory = getattr(fields.get(parameter.name), "default_factory", None)
    return repr(factory() if callable(factory) else parameter.default)


def _spelled(hint):
    """The same on every version of Python. Raises if it names a type that is not public."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, list):
        return f"[{', '.join(map(_spelled, hint))}]"
    if origin in (types.UnionType, typing.Union):
        return " | ".join(sorted(map(_spelled, arguments), key=lambda s: (s == "None", s)))
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    if origin:
        return f"{_spelled(origin)}[{', '.join(map(_spelled, arguments))}]"
    if hint in (None, type(None), ...):
        return "..." if hint is ... else "None"
    if not _is_public(hint):
        raise PrivateType(f"{hint.__module__}.{hint.__name__} is private, and a public name has it")
    return hint.__name__


def _is_public(kind):
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    return is_standard or any(kind is each for each in exported().values())
