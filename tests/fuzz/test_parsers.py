"""Seeded damage to every parser's input. `make fuzz` searches further, guided by coverage."""

import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import NAMES, build

AWKWARD = [
    *(b"", b"null", b"true", b"[]", b"{}", b'""', b"-1", b"1e999", b"NaN", b"9" * 5000),
    *(b'"\\ud800"', b'"\\u0000"', b"[" * 3000, b"\xff\xff\xff\xff", b"\0", b"\xef\xbb\xbf"),
]
VALUE = re.compile(rb'"[^"]*"|[0-9]+|true|false')


@st.composite
def damaged(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        values = [match.span() for match in VALUE.finditer(data)]
        if values and draw(st.booleans()):
            start, end = draw(st.sampled_from(values))
        else:
            start = draw(st.integers(0, len(data)))
            end = start + draw(st.sampled_from([0, 1, 4, len(data)]))
        data = data[:start] + draw(st.sampled_from(AWKWARD) | st.binary(max_size=4)) + data[end:]
    return data


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    return build(tmp_path_factory.mktemp("fuzz"))


def test_every_seed_is_accepted(targets):
    assert sorted(name for name, target in targets.items() if target.parse(target.seed)) == sorted(
        NAMES
    )


@pytest.mark.parametrize("tries", [25, pytest.param(150, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", NAMES)
def test_damaged_input_is_refused_by_name_or_accepted(targets, name, tries):
    @settings(
        max_examples=tries, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(damaged(targets[name].seed))
    def feed(data):
        targets[name].feed(data)

    feed()
