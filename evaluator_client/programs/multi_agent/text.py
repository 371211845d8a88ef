"""Text that an agent wrote: bounded on the way in, and quoted on the way out."""

import json
import re

# Whatever could end a line or steer a terminal, and halves of characters. JSON escapes \n and \t.
_UNWANTED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def clipped(text: str, characters: int) -> str:
    return _UNWANTED.sub(" ", text[:characters]).strip()


def quoted(value: object) -> str:
    """One line, so that no text can pose as the world's or as another agent's."""
    return json.dumps(value, ensure_ascii=False)
