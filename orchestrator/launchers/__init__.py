"""Starts and ends an enclave: a simulated one, or a VM. Neither party has to trust this."""
