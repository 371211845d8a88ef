"""What a Python file imports. It works on tokens, since a redacted copy does not parse."""

import ast
import io
import tokenize
import unicodedata
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.review.text import visible

_RUN_TEXT = {"compile", "eval", "exec"}
_LOAD_BY_NAME = set(
    "__import__ import_module load_dataset_code run_path spec_from_file_location".split()
)
_STAND_INS = str.maketrans("■░", "__")
_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)


class Outline(NamedTuple):
    imports: list[str]
    loaders: list[str]


def outline(source: str) -> Outline | None:
    """None if it cannot be read as Python."""
    modules: set[str] = set()
    loaders = set()
    try:
        with warnings.catch_warnings(action="ignore"):
            for words in _statements(source.translate(_STAND_INS)):
                if "import" in words:
                    modules.update(_modules(ast.parse(" ".join(words)).body[0]))
                for before, word in zip(["", *words], words, strict=False):
                    if word in _LOAD_BY_NAME or (word in _RUN_TEXT and before != "."):
                        loaders.add(word)
    except (SyntaxError, ValueError, tokenize.TokenError, RecursionError, MemoryError):
        return None
    return Outline(sorted(map(visible, modules)), sorted(loaders))


def _statements(source: str) -> Iterator[list[str]]:
    words: list[str] = []
    for token in tokenize.generate_tokens(io.StringIO(source + "\n").readline):
        if token.type == tokenize.NEWLINE or token.string in (";", ":"):
            yield words
            words = []
        elif token.type not in _LAYOUT:
            words.append(unicodedata.normalize("NFKC", token.string))


def _modules(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.ImportFrom):
        return ["." * statement.level + (statement.module or "")]
    return [alias.name for alias in statement.names] if isinstance(statement, ast.Import) else []
