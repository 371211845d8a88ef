"""Checks a redacted program and hides its marked lines, at home and in the enclave's sandbox."""

import re

# Generous, because a marker that is misspelt or misplaced would publish what it was meant to hide.
LIKE_A_MARKER = re.compile(r"#\W*syft[-_ ]?restrict\W*(:|obfusc|hid)", re.IGNORECASE)
