"""The kinds of TDX guest that the simulator plays, and the faults that only they can show."""

from attestation.tdx.documents import TdxPolicy

# With the number of GPUs.
KINDS = {"tdx": 0, "tdx-h100": 1, "tdx-8xh100": 8}
_WITH_GPUS = ("tdx-h100", "tdx-8xh100")
FAULTS = {
    "revoked": ("the machine's certificate is revoked", tuple(KINDS), "certificate_revoked"),
    "wrong-firmware": ("a GPU runs altered firmware", _WITH_GPUS, "gpu_firmware_mismatch"),
    "gpu-revoked": ("a GPU's certificate is revoked", _WITH_GPUS, "certificate_revoked"),
    "gpu-replay": ("old GPU reports come with a new quote", _WITH_GPUS, "gpu_nonce_mismatch"),
    "foreign-gpu": ("one GPU is from another board", ("tdx-8xh100",), "gpu_topology"),
}


def entry_for(policy: TdxPolicy) -> int:
    return 0 if policy.gpu == "none" else policy.gpu.count
