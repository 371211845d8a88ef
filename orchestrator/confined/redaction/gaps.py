"""Refuses what syft-restrict 0.1.0 lets through.

That library checks calls. But hidden code can call any value that it can name, as in
`min(x, key=f)`, so these rules check every name.
"""

import ast
import builtins
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator

from syft_restrict.astutil import dotted_name
from syft_restrict.policy import BANNED_NAMES, SAFE_BUILTIN_CALLS

from orchestrator.confined.redaction.allow_lists import ALL_READY_MADE
from orchestrator.confined.redaction.regions import Finding, MarkedFile
from orchestrator.protocol.slots import AllowList

_FROM_SITE = {"copyright", "credits", "exit", "help", "license", "quit"}
_UNSAFE_BUILTINS = {*vars(builtins), *_FROM_SITE, *BANNED_NAMES} - SAFE_BUILTIN_CALLS
_TYPE_NAMES = {"bytes", "str"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Module)
_IN_A_HIDDEN_CLASS = (ast.FunctionDef, ast.Assign, ast.AnnAssign, ast.Expr, ast.Pass)
_IN_AN_ANNOTATION = (
    *(ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.Tuple, ast.List),
    *(ast.BinOp, ast.BitOr, ast.Load),
)


def names_bound(root: ast.AST) -> Counter[str]:
    """How often each name is bound under `root`, by anything but an import."""
    names: Counter[str] = Counter()
    for node in ast.walk(root):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] += 1
        elif not isinstance(node, ast.alias | ast.keyword):
            given = (getattr(node, field, None) for field in ("name", "arg", "rest"))
            names.update(name for name in given if isinstance(name, str))
    return names


class GapRules:
    def __init__(self, file: MarkedFile, allow: AllowList) -> None:
        self._file = file
        self._allowed = set(allow.functions)
        self._nodes = list(ast.walk(file.tree))
        self._parent = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._bindings_in = functools.cache(names_bound)
        self._imported: dict[str, set[str]] = defaultdict(set)
        self._imported_inside: set[str] = set()
        self._in_annotations: set[ast.AST] = set()
        self._classes = {node.name for node in self._nodes if isinstance(node, ast.ClassDef)}

    def findings(self) -> Iterator[Finding]:
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from self._import(node)
        # Parents come before their children, so an annotation is known before its names.
        for node in filter(self._file.hides, self._nodes):
            yield from self._annotation(node)
            if isinstance(node, ast.stmt):
                yield from self._statement(node)
            elif isinstance(node, ast.Name):
                yield from self._name(node)
            if isinstance(node, ast.Name | ast.Attribute):
                yield from self._class_as_a_value(node)

    def _import(self, node: ast.Import | ast.ImportFrom) -> Iterator[Finding]:
        prefix = "" if isinstance(node, ast.Import) else f"{'.' * node.level}{node.module or ''}."
        for alias in node.names:
            if alias.name == "*":
                problem = "a star import could replace any name; import each by name"
                yield Finding(node.lineno, "star-import", problem)
            elif "." in alias.name and not alias.asname:
                problem = f"write `import {alias.name} as NAME`, or import its package alone"
                yield Finding(node.lineno, "dotted-import", problem)
            else:
                self._imported[alias.asname or alias.name].add(prefix + alias.name)
                if self._parent[node] is not self._file.tree:
                    self._imported_inside.add(alias.asname or alias.name)

    def _annotation(self, node: ast.AST) -> Iterator[Finding]:
        """Python evaluates an annotation, and syft-restrict lets one name `exec`."""
        if annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
            parts = set(ast.walk(annotation))
            self._in_annotations |= parts
            if not all(map(_is_plain_in_a_type, parts)):
                yield Finding(annotation.lineno, "active-annotation", "this is not a plain type")

    def _statement(self, node: ast.stmt) -> Iterator[Finding]:
        if isinstance(self._scope_of(node), ast.ClassDef) and not (
            isinstance(node, _IN_A_HIDDEN_CLASS) and isinstance(self._parent[node], ast.ClassDef)
        ):
            problem = "the hidden part of a class may hold only methods and fields"
            yield Finding(node.lineno, "class-body", problem)

    def _name(self, node: ast.Name) -> Iterator[Finding]:
        name, line, scope = node.id, node.lineno, self._scope_of(node)
        if name in self._imported:
            yield from self._library_name(node)
        elif not isinstance(node.ctx, ast.Load):
            if name.startswith("__"):
                yield Finding(line, "dunder-name", f"hidden code may not bind {name!r}")
        elif name in _UNSAFE_BUILTINS:
            if not (name in _TYPE_NAMES and node in self._in_annotations):
                problem = f"hidden code may not use the builtin {name!r}, or a variable so named"
                yield Finding(line, "banned-name", problem)
        elif name in ("self", "cls"):
            if not self._is_in_a_method(node):
                problem = f"hidden code may use {name!r} only in a method with no decorator"
                yield Finding(line, "forged-self", problem)
        elif isinstance(scope, ast.ClassDef) and _is_one_of(name, _methods(scope)):
            # Unbound, it would take any object as `self`, and read any of its attributes.
            yield Finding(line, "forged-self", f"reach the method {name!r} through self")
        elif self._is_called(node) and self._bindings_in(scope)[name] > 1:
            problem = f"{name!r} is called, so it may be bound only once, and never through a tuple"
            yield Finding(line, "rebound-name", problem)

    def _class_as_a_value(self, node: ast.Name | ast.Attribute) -> Iterator[Finding]:
        """`numpy.reshape(A, x)` calls `A.reshape(x)`, which makes `x` that method's `self`."""
        name = node.id if isinstance(node, ast.Name) else node.attr
        is_harmless = self._is_called(node) or node in self._in_annotations
        if not is_harmless and _is_one_of(name, self._classes):
            problem = f"hidden code may call the class {name!r}, and may not use it as a value"
            yield Finding(node.lineno, "forged-self", problem)

    def _library_name(self, root: ast.Name) -> Iterator[Finding]:
        whole: ast.Name | ast.Attribute = root
        while isinstance(parent := self._parent[whole], ast.Attribute):
            whole = parent
        origin, *others = self._imported[root.id]
        name = origin + (dotted_name(whole) or "").removeprefix(root.id)
        if (
            others
            or root.id in self._imported_inside
            or self._bindings_in(self._file.tree)[root.id]
        ):
            problem = f"import {root.id!r} once, at the top level, and give nothing else that name"
            yield Finding(root.lineno, "rebound-name", problem)
        elif not isinstance(whole.ctx, ast.Load):
            yield Finding(root.lineno, "rebound-name", f"hidden code may not replace {name!r}")
        elif name not in self._allowed:
            yield Finding(root.lineno, "not-allowed", f"{name!r} is not on the plan's allow-list")
        elif isinstance(self._parent[whole], ast.ClassDef) and name in ALL_READY_MADE:
            # A subclass of numpy.float32 would inherit `tofile`.
            yield Finding(root.lineno, "class-base", f"{name!r} is not allowed as a base class")

    def _is_called(self, node: ast.expr) -> bool:
        parent = self._parent[node]
        return isinstance(parent, ast.Call) and parent.func is node

    def _is_in_a_method(self, name: ast.Name) -> bool:
        scope = self._scope_of(name)
        while not isinstance(scope, ast.Module):
            if isinstance(scope, _FUNCTIONS) and name.id in names_bound(scope.args):
                is_plain = isinstance(scope, ast.FunctionDef) and not scope.decorator_list
                first = [each.arg for each in (*scope.args.posonlyargs, *scope.args.args)][:1]
                is_in_a_class = isinstance(self._parent[scope], ast.ClassDef)
                return is_plain and is_in_a_class and first == [name.id]
            scope = self._scope_of(scope)
        return False

    def _scope_of(self, node: ast.AST) -> ast.AST:
        """Where it is evaluated: a default or an annotation belongs to the scope outside."""
        while True:
            child, node = node, self._parent[node]
            if isinstance(node, _SCOPES) and (
                isinstance(child, ast.stmt) or child is getattr(node, "body", None)
            ):
                return node


def _is_plain_in_a_type(node: ast.AST) -> bool:
    """Pydantic and `typing.get_type_hints` evaluate a string in an annotation."""
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return isinstance(node, _IN_AN_ANNOTATION) and not is_text


def _is_one_of(name: str, defined: set[str]) -> bool:
    """Inside a class `A`, Python reads `__m` as `_A__m`, so any name of that shape may be one."""
    return name in defined or (name.startswith("_") and "__" in name and bool(defined))


def _methods(owner: ast.ClassDef) -> set[str]:
    return {node.name for node in owner.body if isinstance(node, ast.FunctionDef)}
