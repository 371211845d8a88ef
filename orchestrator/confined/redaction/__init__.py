"""Checks a redacted program and hides its marked lines, at home and in the enclave's sandbox."""
