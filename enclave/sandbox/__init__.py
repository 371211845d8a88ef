"""The enclave starts and watches each program here. `bootstrap` runs in the new process."""
