"""A process that runs our commands as if on Linux, macOS or Windows.

Whatever the standard library lacks on that system, by mypy's copy of typeshed, is taken away from
our packages. Other libraries keep it, as each has its own code for that system.
"""

import ast
import builtins
import contextlib
import functools
import importlib.util
import io
import json
import runpy
import subprocess
import sys
import types
import warnings
from pathlib import Path

_OURS = ("attestation", "orchestrator", "enclave", "owner_client", "evaluator_client")
_MODULES = {
    "blindeval": "orchestrator",
    "blindeval-owner": "owner_client",
    "blindeval-evaluator": "evaluator_client",
}
_TYPESHED = Path(importlib.util.find_spec("mypy").origin).parent / "typeshed" / "stdlib"


class Machine(contextlib.AbstractContextManager):
    def __init__(self, platform, folder):
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-X", "warn_default_encoding", __file__, platform],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
        )

    def __exit__(self, *_):
        self._process.communicate()

    def run(self, command, *words):
        """Returns the exit code, stdout and stderr."""
        return self.execute(f"run({_MODULES[command]!r}, {list(map(str, words))!r})")

    def execute(self, code):
        """The same for Python source, which is treated as ours."""
        self._process.stdin.write(json.dumps(code).encode() + b"\n")
        self._process.stdin.flush()
        return json.loads(self._process.stdout.readline())


def _defined(statements, platform):
    system = types.SimpleNamespace(platform=platform, version_info=sys.version_info)
    for node in statements:
        if isinstance(node, ast.If):
            holds = eval(ast.unparse(node.test), {"sys": system})
            yield from _defined(node.body if holds else node.orelse, platform)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign):
            yield node.target.id
        elif isinstance(node, ast.Assign):
            yield from (target.id for target in node.targets)
        elif isinstance(node, ast.ImportFrom):
            yield from (alias.asname for alias in node.names if alias.asname == alias.name)


@functools.cache
def _lacking(module, platform):
    """The names that Linux has and this platform lacks, and whether that is all of them."""
    stubs = (_TYPESHED / f"{module}.pyi", _TYPESHED / module / "__init__.pyi")
    source = next((stub.read_bytes() for stub in stubs if stub.exists()), b"")
    if b"sys.platform" not in source:
        return set(), False
    body = ast.parse(source).body
    here, there = (set(_defined(body, each)) for each in ("linux", platform))
    public = {name for name in here if not name.startswith("_")}
    return here - there, bool(public) and public.isdisjoint(there)


class _Without:
    def __init__(self, module, lacking, replaced):
        vars(self).update(replaced, _module=module, _lacking=lacking)

    def __getattr__(self, name):
        if name in self._lacking:
            raise AttributeError(f"{self._module.__name__} has no {name} on this system")
        return getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def _pretend(platform):
    real_import = builtins.__import__
    replaced = {"sys": {"platform": platform}, "os": {"name": "nt"} if platform == "win32" else {}}

    def import_there(name, globals=None, locals=None, fromlist=(), level=0):
        module = real_import(name, globals, locals, fromlist, level)
        spec = (globals or {}).get("__spec__")
        if not (spec and spec.name.partition(".")[0] in _OURS):
            return module
        lacking, is_absent = _lacking(module.__name__, platform)
        if is_absent:
            raise ModuleNotFoundError(f"No module named {name!r}")
        changes = replaced.get(module.__name__)
        return _Without(module, lacking, changes or {}) if lacking or changes else module

    builtins.__import__ = import_there
    warnings.filterwarnings("error", category=EncodingWarning, module="|".join(_OURS))


def _run(module, words):
    sys.argv = [module, *words]
    runpy.run_module(module, run_name="__main__")


def _serve(platform):
    warnings.simplefilter("ignore", EncodingWarning)
    if platform != "linux":
        _pretend(platform)
    orders, answers, sys.stdin = sys.stdin, sys.stdout, io.StringIO()
    # What Windows gives a command whose output goes to a file or a pipe.
    encoding = "cp1252" if platform == "win32" else "utf-8"
    for line in orders:
        streams = [
            io.TextIOWrapper(io.BytesIO(), encoding, e) for e in ("strict", "backslashreplace")
        ]
        sys.stdout, sys.stderr = streams
        code = 0
        try:
            exec(json.loads(line), {"__spec__": types.SimpleNamespace(name=_OURS[0]), "run": _run})
        except SystemExit as ending:
            code = ending.code or 0
        except Exception as error:
            code = f"{type(error).__name__}: {error}"
        for stream in streams:
            stream.flush()
        printed = [stream.buffer.getvalue().decode(stream.encoding) for stream in streams]
        print(json.dumps([code, *printed]), file=answers, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
