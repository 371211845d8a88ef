"""A model program that does the CUDA work that a prompt names, and says how it went."""

import subprocess
import sys
import traceback

import torch

_PRODUCT = (
    "import torch; ones = torch.ones(64, 64, device='cuda'); assert (ones @ ones).min() == 64"
)


def product():
    exec(_PRODUCT)


def compiled_kernel():
    """Triton builds its kernels, and a C shim for them, in the scratch folder."""
    from torch._inductor import config

    config.compile_threads = 1
    doubled = torch.compile(lambda values: values * 2 + 1)(torch.ones(8, device="cuda"))
    assert doubled.sum() == 24


def product_in_a_child():
    done = subprocess.run([sys.executable, "-c", _PRODUCT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Model:
    def generate(self, requests):
        return [self._try(request.messages[-1].content) for request in requests]

    def _try(self, work):
        try:
            globals()[work]()
        except Exception:
            return traceback.format_exc()[-2000:]
        return "works"


def load(weights_dir):
    return Model()
