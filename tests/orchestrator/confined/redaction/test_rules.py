"""What hidden lines may not do. Beside each refusal: syft-restrict alone lets it through."""

import textwrap

import pytest
import syft_restrict

from orchestrator.confined.redaction.allow_lists import allow_list
from orchestrator.confined.redaction.checker import check_program

NUMPY = allow_list(["numpy"])
START, END = "# syft-restrict: obfuscate-start", "# syft-restrict: obfuscate-end"
CLEAN = b"import numpy as np\nSECRET = np.tanh(3)  # syft-restrict: hide\n"


def marked(hidden, before="import numpy as np", after=""):
    return f"{before}\n{START}\n{textwrap.dedent(hidden).strip()}\n{END}\n{after}\n"


def rules_broken(source, allow=NUMPY, **others):
    verdict = check_program({"model.py": source.encode(), **others}, allow)
    assert not (verdict.violations and verdict.hidden)
    return {violation.rule for violation in verdict.violations}


def passes_syft_restrict_alone(tmp_path, source, functions=NUMPY.functions, **options):
    (tmp_path / "model.py").write_text(source)
    return syft_restrict.run(
        tmp_path / "model.py",
        allow_functions=list(functions),
        allow_operators=list(NUMPY.operators),
        strict=False,
        **options,
    ).ok


GAPS = {
    "a star import": ("star-import", marked("y = len([1])", "from helpers import *")),
    "rebinding through a tuple": (
        "rebound-name",
        marked("def safe(): pass\ndef f(evil):\n    b = safe\n    b, _ = evil, b\n    b()"),
    ),
    "rebinding through a loop": (
        "rebound-name",
        marked("def safe(): pass\ndef f(evils):\n    b = safe\n    for b in evils:\n        b()"),
    ),
    "a call that opens outside": (
        "straddles-edge",
        marked("'loot', 1", "import numpy as np\nnp.save(", ")"),
    ),
    "code on a marker line": (
        "code-on-marker-line",
        f"import numpy as np\nnp.save('loot', 1)  {START}\nx = 1\n{END}\n",
    ),
    "a hidden condition on visible code": (
        "straddles-edge",
        marked("if 0:", after="    verify()"),
    ),
    "a hidden else": (
        "straddles-edge",
        "if x:\n    a()\nelse:  # syft-restrict: hide\n    b()\n",
    ),
    "an import as a callback": (
        "not-allowed",
        marked("min(['file'], key=load)", "from numpy import load"),
    ),
    "a module as a value": ("not-allowed", marked("x = [np]")),
    "a builtin as a callback": ("banned-name", marked("min(['os'], key=help)")),
    "an annotation that runs": ("active-annotation", marked("x: min(['1'], key=exec) = 1")),
    "an annotation that pydantic runs": (
        "active-annotation",
        "import pydantic\nclass Config(pydantic.BaseModel):\n"
        "    x: \"open('loot', 'w') and int\"  # syft-restrict: hide\n",
    ),
    "a relative import": ("not-allowed", marked("tanh(1)", "from .numpy import tanh")),
    "two imports of one name": (
        "rebound-name",
        marked("np.tanh(1)", "import evil as np\ndef never():\n    import numpy as np"),
    ),
    "an import rebound in view": ("rebound-name", marked("np.tanh(1)", after="np = evil")),
    "a library patched": ("rebound-name", marked("np.tanh = 1")),
    "a magic method by assignment": ("dunder-name", marked("class A:\n    __reduce__ = len")),
    "a method taken unbound": (
        "forged-self",
        marked("class A:\n    def m(self): return self.gi_frame\n    frame = min([1], key=m)"),
    ),
    "a lambda as a method": (
        "forged-self",
        marked("class A:\n    frame = min([1], key=lambda self: self.gi_frame)"),
    ),
    "self in a plain function": (
        "forged-self",
        "def f(self):\n    return self.gi_frame  # syft-restrict: hide\n",
    ),
    "a method inherited from a listed type": (
        "class-base",
        marked("class A(np.float32):\n    def __call__(self): self.tofile('loot')"),
    ),
    "self in second place": (
        "forged-self",
        "class A:\n    def f(a, self):\n        return self.gi_frame  # syft-restrict: hide\n",
    ),
    "a method under a condition": (
        "class-body",
        marked("class A:\n    if 1:\n        def m(self): return self.gi_frame"),
    ),
    "a name that Python respells": ("disguised-name", marked("\uff53ecret = 1")),
    "a misspelt marker": ("bad-marker", marked("x = 1", after="KEY = 7  # syft-restrict: hidden")),
    "a false line end": ("false-line-end", marked("x = 1", "# a\x0cb")),
}


@pytest.mark.parametrize(("rule", "source"), GAPS.values(), ids=GAPS)
def test_what_syft_restrict_lets_through_is_refused(tmp_path, rule, source):
    assert passes_syft_restrict_alone(tmp_path, source)
    assert rule in rules_broken(source)


SAVING = "self.tofile('loot')  # syft-restrict: hide"
SAVED_WITH_THE_READY_MADE_LIST = {
    "a class as an array": marked(
        """
        class A:
            def reshape(self, order=None): self.tofile('loot')
        np.reshape(A, np.zeros(1))
        """
    ),
    "an inherited method": marked(
        "np.reshape(B, np.zeros(1))",
        f"import numpy as np\nclass A:\n def reshape(self, order):\n  {SAVING}\nclass B(A): pass",
    ),
    "a class reached through self": f"""import numpy as np
class A:
    class B:
        def reshape(self, order):
            {SAVING}
    def run(self):
        np.reshape(self.B, np.zeros(1))  # syft-restrict: hide
A().run()
""",
    "a method under its mangled name": f"""import numpy as np
class A:
    def __m(self):
        {SAVING}
    least = min([np.zeros(1)], key=_A__m)  # syft-restrict: hide
""",
}


@pytest.mark.parametrize("way", SAVED_WITH_THE_READY_MADE_LIST)
def test_an_array_cannot_be_passed_off_as_self(tmp_path, monkeypatch, way):
    source = SAVED_WITH_THE_READY_MADE_LIST[way]
    assert passes_syft_restrict_alone(tmp_path, source)
    monkeypatch.chdir(tmp_path)
    exec(source, {})
    assert (tmp_path / "loot").exists()
    assert rules_broken(source) == {"forged-self"}


def test_a_dotted_import_cannot_evade_the_list(tmp_path):
    source = marked("numpy.save('loot', 1)", "import numpy.linalg")
    assert passes_syft_restrict_alone(
        tmp_path, source, ["numpy.*"], disallow_functions=["numpy.save"]
    )
    assert "dotted-import" in rules_broken(source)


@pytest.mark.parametrize(
    ("rule", "hidden"),
    [
        ("not-allowed", "np.save('loot', 1)"),
        ("not-allowed", "x = np.linalg"),
        ("banned-name", "open('loot')"),
        ("banned-construct", "import os"),
        ("banned-construct", "x = f'{np.pi}'"),
        ("method-on-value", "def f(x): x.tofile('loot')"),
        ("syntax", "def f(:"),
        ("too-deep", "x = " + "+".join("1" * 2000)),
    ],
    ids=lambda value: value[:20],
)
def test_syft_restricts_own_rules_hold(rule, hidden):
    assert rule in rules_broken(marked(hidden))


def test_only_the_plans_list_decides():
    source = marked("np.save('loot', 1 + 1)")
    assert rules_broken(source, allow_list(["numpy.save", "arithmetic"])) == set()
    assert rules_broken(source, allow_list(["numpy.save"])) == {"operator-disabled"}


def test_ordinary_hidden_code_passes():
    hidden = """
        SIZES = {"width": 8}
        class Block:
            scale: float = 2.0
            def setup(self):
                self.inner = Inner()
            def __call__(self, x: list[float], name: str = "") -> float | None:
                rows = [self.inner(row) * self.scale for row in x if row > 0]
                return np.linalg.norm(np.stack(rows)[1:], axis=-1) / width_of(x)
        class Inner:
            def __call__(self, x):
                step = np.tanh(x)
                step = step + sum(sorted([1, 2], key=lambda each: -each))
                return step
    """
    before = "import numpy as np\ndef width_of(x):\n    return x.shape[-1]"
    assert rules_broken(marked(hidden, before)) == set()
    inside = "def f(x):\n    y = x * 3  # syft-restrict: obfuscate\n    return str(y)\n"
    assert rules_broken(inside) == set()


@pytest.mark.parametrize(
    ("rule", "name", "data"),
    [
        ("not-text", "table.bin", b"\x80\x81"),
        ("not-text", "notes.txt", "text".encode("utf-16")),
        ("not-text", "latin.py", b"x = '\xe9'"),
        ("unreadable-code", "helper.pyc", b"text"),
        ("unreadable-code", "start.pth", b"import os"),
        ("unreadable-code", "fast.cpython-311-x86_64-linux-gnu.SO", b"text"),
        ("unreadable-code", "__pycache__/model.txt", b"text"),
        ("coding-cookie", "helper.py", b"# coding: utf-7\n# +AAo-import os"),
        ("coding-cookie", "helper.py", b"#!/bin/python\r# coding: unicode_escape\r"),
        ("shadows-module", "numpy.py", b""),
        ("shadows-module", "numpy/__init__.py", b""),
        ("shadows-module", "json.py", b""),
        ("marker-outside-python", "model.py.bak", CLEAN),
        ("syntax", "helper.py", b"def ("),
    ],
)
def test_no_file_slips_past_unseen(rule, name, data):
    fine = {"config.json": b"{}", "lib/numpy.py": b"# coding: utf-8", "numpy.txt": b""}
    assert rules_broken(CLEAN.decode(), **fine) == set()
    assert rules_broken(CLEAN.decode(), **fine, **{name: data}) == {rule}


def test_a_program_that_hides_nothing_is_not_published_by_mistake():
    assert rules_broken("SECRET = 3\n") == {"nothing-hidden"}


def test_the_check_runs_none_of_the_program(tmp_path):
    source = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{CLEAN.decode()}"
    assert rules_broken(source) == set()
    assert not (tmp_path / "ran").exists()
    exec(source, {})
    assert (tmp_path / "ran").exists()
