"""Builds the enclave's image. It needs only the standard library, so a bare clone can run it."""
