"""The copy that the other party reads shows no hidden name or constant."""

import re

import pytest
import syft_restrict
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.confined.redaction.allow_lists import allow_list
from orchestrator.confined.redaction.checker import check_program
from orchestrator.protocol.index import HiddenLines, Verdict, redacted_copy
from tests.support import refusal

NUMPY = allow_list(["numpy"])
SOURCE = '''\
import numpy as np
# syft-restrict: obfuscate-start
class ZebraBlock:  # zebra comment
    """Zebra docstring
    over zebra lines.
    """
    def zebra_method(self, zebra_arg=True, *zebra_rest, match=None, **zebra_options):
        self.zebra_attr = np.sum(zebra_arg, zebra_keyword=0x7777, other=b"zebra"b'zebra')
        self.tanh = np.tanh(7777.5e-3)[..., 7777j]
        # syft-restrict: hide-start
        zebra_hidden = 7777
        # zebra comment, hidden
        # syft-restrict: hide-end
        return {"zebra": False}, lambda zebra_lambda: [zebra_item for zebra_item in match]
# syft-restrict: obfuscate-end
ZEBRA_LIMIT = 7777  # syft-restrict: hide
ZEBRA_FLOOR = -7777  # syft-restrict: obfuscate
def load(weights_dir):  # in plain view
    return 42
'''


def copy_of(data):
    files = {"model.py": data}
    verdict = check_program(files, NUMPY)
    assert verdict.violations == ()
    return redacted_copy(files, verdict, "0" * 64)[1]["model.py"]


def test_no_hidden_name_or_constant_is_in_the_copy(tmp_path):
    secrets = re.compile(r"zebra|7777|True|False|None|\.\.\.|match|self\.tanh", re.IGNORECASE)
    assert secrets.findall(copy_of(SOURCE.encode()).decode()) == []
    (tmp_path / "model.py").write_text(SOURCE)
    syft_restrict.run(tmp_path / "model.py", None, None, NUMPY.functions, NUMPY.operators)
    alone = (tmp_path / "model.obfuscated.py").read_text()
    assert "zebra_hidden = 7777" in alone
    assert {"True", "match", "self.tanh"} <= set(secrets.findall(alone))


def test_the_copy_keeps_every_visible_line_in_its_place():
    lines, real = copy_of(SOURCE.encode()).decode().split("\n"), SOURCE.split("\n")
    assert [n for n, line in enumerate(lines, 1) if line == real[n - 1]] == [
        *(1, 2, 10, 13, 15, 18, 19, 20)
    ]
    assert lines[8] == '        self.░a1 = np.tanh(■)["■", ■]'
    assert lines[10] == "        ■■■■■■■■"


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.from_regex(r"q[a-z_]{0,20}", fullmatch=True), st.integers(1), st.booleans())
def test_the_copy_does_not_depend_on_hidden_names_or_constants(name, number, flag):
    """So neither it nor its digest lets a guess be tested."""
    other = SOURCE.replace("zebra", name).replace("7777", str(number)).replace("True", str(flag))
    assert copy_of(other.encode()) == copy_of(SOURCE.encode())


@pytest.mark.parametrize("end", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_as_people_save_it_gives_the_same_copy(end, encoding):
    saved = SOURCE.rstrip().replace("\n", end).encode(encoding)
    clean = copy_of(SOURCE.encode()).decode()
    assert copy_of(saved).decode(encoding).replace(end, "\n") == clean.rstrip()


def test_an_obfuscator_that_leaves_a_name_is_caught(monkeypatch):
    monkeypatch.setattr(syft_restrict, "obfuscate", lambda source, *_: source)
    for marker in ("hide", "obfuscate"):
        source = f"zebra = 1  # syft-restrict: {marker}\n"
        verdict = check_program({"model.py": source.encode()}, NUMPY)
        assert [each.rule for each in verdict.violations] == ["copy-would-leak"]


def test_a_verdict_cannot_add_a_file_or_a_line():
    def verdict(path="model.py", line=1, text="■"):
        hidden = HiddenLines.model_construct(path=path, lines=((line, text),))
        made = Verdict.model_construct(checker="syft-restrict 1", violations=(), hidden=(hidden,))
        return Verdict.decode(made.encode())

    files = {"model.py": b"a\nb\n"}
    assert redacted_copy(files, verdict(), "0" * 64)[1] == {"model.py": "■\nb\n".encode()}
    for change in ({"path": "other.py"}, {"line": 3}, {"line": 0}, {"text": "■\n"}):
        with refusal("malformed"):
            redacted_copy(files, verdict(**change), "0" * 64)
