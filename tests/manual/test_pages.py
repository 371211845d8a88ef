"""The manual points only at things that exist."""

import re

import pytest

from orchestrator.protocol.programs import PACKAGES
from tests.manual.snippets import PAGES
from tests.support import ROOT, SMOLLM2, SMOLLM2_REVISION


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [*PAGES[1:], *sorted(ROOT.glob("*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_every_page_that_a_message_or_comment_names_exists():
    files = [path for each in (*PACKAGES, "proto") for path in (ROOT / each).rglob("*.p[yr]*")]
    texts = (path.read_text() for path in files if path.suffix != ".pyc")
    named = {page for text in texts for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named and {page for page in named if not (ROOT / page).exists()} == set()


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/.*?\.md)\)", PAGES[0].read_text().split("## Manual")[1]))
    assert {ROOT / page for page in listed} == set(PAGES[1:])


def test_each_threat_names_a_module_and_a_test_that_exist():
    lines = (ROOT / "docs/design/threat-model.md").read_text().splitlines()
    rows = [line.split(" | ") for line in lines if line.count(" | ") == 3][1:]
    rows = [row for row in rows if row[0] != "| Threat"]
    assert len(rows) > 30
    for _, _, modules, tests in rows:
        assert all((ROOT / path.strip("`")).is_file() for path in modules.split(", ")), modules
        named = re.findall(r"\[`(\w+)`\]\(\.\./\.\./(.*?)\)", tests)
        assert named
        for name, path in named:
            assert re.search(rf"^(def )?{name}\b", (ROOT / path).read_text(), re.MULTILINE), name


def test_whatever_fetches_smollm2_asks_for_the_revision_that_was_measured():
    folders = [ROOT / name for name in ("benchmarks", "examples", "tests")]
    scripts = [path for each in folders for kind in ("*.py", "*.sh") for path in each.rglob(kind)]
    texts = {path: path.read_text() for path in [ROOT / "Makefile", *scripts]}
    fetchers = [path for path, text in texts.items() if SMOLLM2 in text]
    assert len(fetchers) > 3
    assert [path for path in fetchers if SMOLLM2_REVISION not in texts[path]] == []
