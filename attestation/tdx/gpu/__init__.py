"""NVIDIA H100 GPUs and NVSwitches: reports, reference values, revocation and topology."""
