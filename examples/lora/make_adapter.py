"""Saves an untrained LoRA adapter for SmolLM2, with a link to the hub snapshot as its base."""

import sys
from pathlib import Path

import peft
import transformers
from huggingface_hub import snapshot_download

out = Path(sys.argv[1])
base = snapshot_download(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
    allow_patterns=["*.json", "*.safetensors"],
    ignore_patterns=["*/*"],
)
network = transformers.AutoModelForCausalLM.from_pretrained(base)
peft.get_peft_model(network, peft.LoraConfig(r=4)).save_pretrained(out)
(out / "base").symlink_to(base)
