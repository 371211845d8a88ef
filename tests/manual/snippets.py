"""The commands, Python and TOML that a manual shows: today's, and each release's."""

import json
import re
from pathlib import Path

from tests.support import ROOT

KEPT = Path(__file__).with_name("released")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def snippets_of(text):
    """By language. A command in a sentence is "inline", and a row of the API's tables is "row"."""
    found = {"inline": re.findall(r"`(blindeval(?:-owner|-evaluator)? [^`]+)`", text)}
    for language, block in re.findall(r"^```(sh|python|toml)\n(.*?)^```", text, re.S | re.M):
        found.setdefault(language, []).append(block)
    if text.startswith("# Python\n"):
        found["row"] = re.findall(r"^\| `.*", text, re.M)
    return found


def todays():
    return {page.stem: snippets_of(page.read_text("utf-8")) for page in PAGES}


MANUALS = {"today": todays()}
MANUALS |= {path.stem: json.loads(path.read_bytes()) for path in sorted(KEPT.glob("*.json"))}


def blocks(manual, language, *pages):
    return [each for page in pages or manual for each in manual[page].get(language, [])]


def commands(manual, *pages):
    return "".join(blocks(manual, "sh", *pages)).replace("\\\n", "").splitlines()


def block_with(manual, language, text):
    return next(block for block in blocks(manual, language) if text in block)
