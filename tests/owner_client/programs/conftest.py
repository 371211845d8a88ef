"""Small random models, saved as transformers saves real ones, and a stand-in for a server."""

import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from orchestrator.confined.program import CONTEXT_VARIABLE, ProgramContext
from owner_client.programs import server as openai_server
from owner_client.programs import transformers as transformers_engine
from tests.owner_client.programs.scripted import ScriptedModel

STAND_IN = Path(__file__).with_name("server_stand_in.py")
CONTROL_TOKENS = ["<|start|>", "<|end|>"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "<|start|>assistant{{ '\n' }}"
)
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.3,  # large enough that the reply depends on the whole prompt
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 1}
ARCHITECTURES = {
    "llama": GROUPED,
    "gpt2": {},
    "mistral": GROUPED | {"sliding_window": 8},
    "mixtral": GROUPED | {"num_local_experts": 3},
    "bloom": {},
    "mamba": {},
}


def byte_tokenizer():
    import tokenizers
    import transformers

    symbols = CONTROL_TOKENS + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({s: n for n, s in enumerate(symbols)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<|start|>",
        eos_token="<|end|>",
        chat_template=CHAT_TEMPLATE,
    )


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Saves a model, and returns its folder and the network as transformers built it."""
    import torch
    import transformers

    def save(architecture="llama", vocab_size=258, **saving):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            architecture, vocab_size=vocab_size, **SIZES, **ARCHITECTURES[architecture]
        )
        network = transformers.AutoModelForCausalLM.from_config(config).eval()
        folder = tmp_path_factory.mktemp(architecture)
        network.save_pretrained(folder, **saving)
        byte_tokenizer().save_pretrained(folder)
        return folder, network

    return save


@pytest.fixture(scope="session")
def llama(saved):
    return saved()


@pytest.fixture
def folder(llama, tmp_path):
    """A copy that the test may damage."""
    return shutil.copytree(llama[0], tmp_path / "model")


@pytest.fixture
def load(monkeypatch):
    def load(folder, context_tokens=512, gpu=False, **settings):
        context = ProgramContext(settings, context_tokens=context_tokens, gpu=gpu)
        monkeypatch.setenv(CONTEXT_VARIABLE, context.to_json())
        return transformers_engine.load(folder)

    return load


@pytest.fixture
def serve(monkeypatch):
    relays = []

    def serve(*quirks, calls=("generate", "loglikelihood"), plan=None, **settings):
        command = [sys.executable, f"{{weights}}/{STAND_IN.name}", "{port}", *quirks]
        fields = {"calls": list(calls), "context_tokens": 100, **(plan or {})}
        context = ProgramContext({"command": command, **settings}, **fields)
        monkeypatch.setenv(CONTEXT_VARIABLE, context.to_json())
        relays.append(openai_server.load(STAND_IN.parent))
        return relays[-1]

    yield serve
    for relay in relays:
        relay.server.stop()


@pytest.fixture(scope="session")
def roomy(saved):
    """A folder whose network has room for added tokens."""
    return saved(vocab_size=270)[0]


@pytest.fixture
def model(roomy, monkeypatch):
    return partial(ScriptedModel, roomy, monkeypatch, byte_tokenizer)
