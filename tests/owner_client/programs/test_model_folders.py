import json
import shutil
import subprocess
import sys

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from orchestrator.confined.program import GenerateRequest, LikelihoodRequest, ProgramContext
from orchestrator.protocol.errors import BadInput, Refused
from owner_client.programs import transformers as transformers_engine

TEXT = [LikelihoodRequest("The sky is", " blue today")]


def check(folder, context_tokens=512, **settings):
    context = ProgramContext(settings, context_tokens=context_tokens)
    return transformers_engine.check(folder, context)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def drop_tensor(file, part):
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    del tensors[next(name for name in tensors if part in name)]
    save_file(tensors, file, metadata={"format": "pt"})


@pytest.fixture
def refusal(load):
    """The reason that `check` gives. `load` must give the same one."""

    def refusal(folder, **options):
        with pytest.raises(BadInput) as at_home:
            check(folder, **options)
        with pytest.raises(BadInput) as in_the_enclave:
            load(folder, **options)
        assert at_home.value.reason == in_the_enclave.value.reason
        assert "SECRET" not in str(at_home.value)
        assert at_home.value.advice.endswith(".")
        return at_home.value.reason

    return refusal


def test_importing_the_program_does_not_import_torch():
    code = f"import sys, {transformers_engine.__name__}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_check_reports_the_model_and_the_settings_in_force(llama):
    facts = check(llama[0], batch_size=4)
    assert facts["architecture"] == "LlamaForCausalLM"
    assert facts["parameters"] == llama[1].num_parameters()
    assert facts["settings"] == {"dtype": "float32", "batch_size": 4, "chat_template": "model"}
    on_gpu = transformers_engine.check(llama[0], ProgramContext(context_tokens=512, gpu=True))
    assert (on_gpu["device"], on_gpu["settings"]["dtype"]) == ("cuda", "bfloat16")


def test_no_kernel_is_fetched_from_a_hub(llama, load):
    assert load(llama[0]).network.use_kernels is False


def test_a_model_whose_positions_follow_the_longest_row_is_not_batched(folder):
    assert check(folder)["settings"]["batch_size"] == 256
    rotary = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10000.0}
    edit_json(folder / "config.json", rope_parameters=rotary)
    assert check(folder)["settings"]["batch_size"] == 1


def test_the_dtype_setting_is_obeyed(llama, load):
    assert load(llama[0], dtype="bfloat16").network.dtype == torch.bfloat16


@pytest.mark.parametrize("settings", [{"dtpye": "float32"}, {"dtype": "int4"}, {"batch_size": 0}])
def test_a_wrong_setting_is_refused(llama, refusal, settings):
    assert refusal(llama[0], **settings) == "bad_setting"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_promised_gpu_is_not_replaced_by_the_cpu(llama, load):
    with pytest.raises(Refused) as caught:
        load(llama[0], gpu=True)
    assert caught.value.reason == "no_gpu"


def test_a_context_longer_than_the_models_is_refused(llama, refusal):
    assert check(llama[0], context_tokens=512)["model_context_tokens"] == 512
    assert refusal(llama[0], context_tokens=513) == "context_too_short"


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("config.json", None, "not_a_model"),
        ("config.json", "SECRET", "damaged_file"),
        ("generation_config.json", "SECRET", "damaged_file"),
        ("model.safetensors", None, "no_weights"),
        ("model.safetensors", "version https://git-lfs SECRET", "damaged_file"),
        ("tokenizer.json", None, "no_tokenizer"),
        ("tokenizer.json", "SECRET", "bad_tokenizer"),
        ("chat_template.jinja", None, "no_chat_template"),
        ("chat_template.jinja", "{% SECRET %}", "bad_chat_template"),
        ("chat_template.jinja", "SECRET", "bad_chat_template"),
        (
            "chat_template.jinja",
            "{{ messages[0].content }}{{ messages.__class__.__mro__ }}",
            "bad_chat_template",
        ),
        ("adapter_model.safetensors", "", "no_adapter_config"),
    ],
)
def test_a_missing_or_damaged_file_is_refused(folder, refusal, file, content, reason):
    if content is None:
        (folder / file).unlink()
    else:
        (folder / file).write_text(content)
    assert refusal(folder) == reason


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"intermediate_size": 64}, "wrong_shape"),
        ({"num_hidden_layers": 3}, "missing_tensor"),
        ({"model_type": "SECRET"}, "unsupported_model"),
        ({"model_type": "t5"}, "unsupported_model"),
        ({"model_type": "bert"}, "unsupported_model"),
        ({"model_type": "SECRET", "auto_map": {"AutoConfig": "own.Config"}}, "remote_code"),
        ({"_attn_implementation": "SECRET/kernel"}, "remote_code"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised_model"),
        ({"quantization": {"bits": 4}}, "quantised_model"),
        ({"text_config": {"quantization_config": {"bits": 4}}}, "quantised_model"),
        ({"outer": {"inner": {"quantization_config": {"bits": 4}}}}, "quantised_model"),
        ({"parts": [{"_attn_implementation": "SECRET/kernel"}]}, "remote_code"),
        ({"num_hidden_layers": 1}, "unused_tensor"),
    ],
)
def test_a_configuration_that_cannot_be_served_is_refused(folder, refusal, changes, reason):
    edit_json(folder / "config.json", **changes)
    assert refusal(folder) == reason


def test_weights_cut_short_are_refused(folder, refusal):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    assert refusal(folder) == "damaged_file"


def test_a_missing_tensor_is_refused_though_transformers_would_invent_it(folder, refusal):
    drop_tensor(folder / "model.safetensors", "up_proj")
    assert transformers.AutoModelForCausalLM.from_pretrained(folder, use_kernels=False)
    assert refusal(folder) == "missing_tensor"


def test_pickled_weights_are_refused_though_transformers_would_load_them(folder, llama, refusal):
    torch.save(llama[1].state_dict(), folder / "pytorch_model.bin")
    assert "pytorch_model.bin" in check(folder)["notes"][0]
    (folder / "model.safetensors").unlink()
    assert transformers.AutoModelForCausalLM.from_pretrained(folder, use_kernels=False)
    assert refusal(folder) == "pickled_weights"


def test_code_in_the_folder_is_never_run(folder, load, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    ran = tmp_path / "ran"
    code = f"from transformers import LlamaConfig\nopen({str(ran)!r}, 'w').close()\n"
    (folder / "own.py").write_text(code + "class Config(LlamaConfig): pass\n")
    edit_json(folder / "config.json", auto_map={"AutoConfig": "own.Config"})
    assert not load(folder).loglikelihood(TEXT)[0].failed
    assert not ran.exists()
    transformers.AutoConfig.from_pretrained(folder, trust_remote_code=True)
    assert ran.exists()


def test_shards_give_the_same_model_and_all_must_be_there(saved, llama, load, refusal):
    folder, _ = saved(max_shard_size="40KB")
    shards = sorted(folder.glob("*.safetensors"))
    assert check(folder)["shards"] == len(shards) > 1
    whole = load(llama[0]).loglikelihood(TEXT)[0]
    assert load(folder).loglikelihood(TEXT)[0].logprob == pytest.approx(whole.logprob)
    shards[1].unlink()
    assert refusal(folder) == "missing_shard"


@pytest.mark.parametrize("shard", ["../model.safetensors", "pytorch_model.bin"])
def test_an_index_names_only_safetensors_beside_it(folder, refusal, shard):
    (folder / "model.safetensors").rename(folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": shard}}))
    assert refusal(folder) == "bad_index"


def test_a_hub_snapshot_of_links_works_until_one_dangles(folder, llama, load, refusal, tmp_path):
    snapshot = tmp_path / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    for file in folder.iterdir():
        (snapshot / file.name).symlink_to(f"../../model/{file.name}")
    assert check(snapshot) == check(folder)
    assert load(snapshot).loglikelihood(TEXT) == load(llama[0]).loglikelihood(TEXT)
    (folder / "generation_config.json").unlink()
    assert refusal(snapshot) == "dangling_link"


def test_a_base_model_needs_no_template_for_plain_chats_or_likelihoods(folder, load):
    (folder / "chat_template.jinja").unlink()
    assert check(folder, chat_template="plain")["settings"]["chat_template"] == "plain"
    likelihoods_only = ProgramContext(calls=["loglikelihood"], context_tokens=512)
    assert transformers_engine.check(folder, likelihoods_only)["shards"] == 1
    reply = load(folder, chat_template="plain").generate([GenerateRequest(max_new_tokens=4)])
    assert reply[0].text


@pytest.fixture
def adapter(saved, tmp_path):
    """A LoRA adapter's folder, and the log-probability that peft's own model gives TEXT."""
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    folder, network = saved()
    adapted = peft.get_peft_model(network, config).eval()
    adapted.save_pretrained(tmp_path / "lora", save_embedding_layers=False)
    text = TEXT[0].context + TEXT[0].continuation
    ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(folder).encode(text)])
    labels = ids.clone()
    labels[0, : len(TEXT[0].context)] = -100
    loss = adapted(input_ids=ids, labels=labels).loss.item()
    return tmp_path / "lora", -loss * len(TEXT[0].continuation)


@pytest.mark.parametrize("layout", ["adapter in model", "model in adapter", "side by side"])
def test_a_lora_adapter_is_applied(folder, adapter, load, layout):
    lora, expected = adapter
    assert load(folder).loglikelihood(TEXT)[0].logprob != pytest.approx(expected, abs=0.01)
    if layout == "model in adapter":
        (lora / "base").symlink_to(folder)
        folder = lora
    else:
        inside = "adapter" if layout == "adapter in model" else "."
        shutil.copytree(lora, folder / inside, dirs_exist_ok=True)
    assert check(folder)["adapter"]
    assert load(folder).loglikelihood(TEXT)[0].logprob == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"r": 4}, "adapter_mismatch"),
        ({"target_modules": ["q_proj"]}, "adapter_mismatch"),
        ({"target_modules": ["q_proj", "v_proj", "k_proj"]}, "missing_tensor"),
        ({"peft_type": "PREFIX_TUNING"}, "unsupported_adapter"),
        ({"megatron_config": {"a": 1}, "megatron_core": "SECRET"}, "remote_code"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(folder, adapter, refusal, changes, reason):
    lora = shutil.move(adapter[0], folder / "adapter")
    edit_json(lora / "adapter_config.json", **changes)
    assert refusal(folder) == reason


def test_an_adapter_needs_its_base_and_safetensors(folder, adapter, refusal):
    lora = adapter[0]
    assert refusal(lora) == "no_base_model"
    (lora / "base").symlink_to(folder)
    (lora / "adapter_model.safetensors").rename(lora / "adapter_model.bin")
    assert refusal(lora) == "pickled_weights"


def test_a_link_that_dangles_in_a_subfolder_is_refused(folder, refusal):
    (folder / "templates").mkdir()
    (folder / "templates" / "tools.jinja").symlink_to(folder / "elsewhere")
    assert refusal(folder) == "dangling_link"
    (folder / "elsewhere").touch()
    assert check(folder)["notes"] == []


def add_tensors(folder, added):
    file = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(tensors | added, file, metadata={"format": "pt"})


def test_tensors_that_the_text_does_not_need_are_counted(folder):
    add_tensors(folder, {"vision_tower.layers.0.weight": torch.ones(2)})
    facts = check(folder)
    assert facts["unused_tensors"] == 1 and "does not use 1 of" in facts["notes"][0]


def test_a_bias_that_the_configuration_leaves_out_is_refused(folder, refusal):
    add_tensors(folder, {"model.layers.0.self_attn.q_proj.bias": torch.ones(32)})
    assert refusal(folder) == "unused_tensor"


def test_layers_that_only_draft_tokens_may_go_unused(folder):
    edit_json(folder / "config.json", num_hidden_layers=1, num_nextn_predict_layers=1)
    assert check(folder)["unused_tensors"] == 9


def test_two_sets_of_weights_in_one_folder_are_refused(saved, llama, refusal):
    folder, _ = saved(max_shard_size="40KB")
    assert check(folder)["shards"] > 1
    shutil.copy(llama[0] / "model.safetensors", folder)
    assert refusal(folder) == "two_models"


@pytest.mark.parametrize("name", ["hf_quant_config.json", "Quantize_Config.json"])
def test_weights_quantised_by_a_side_file_are_refused(folder, refusal, name):
    assert check(folder)["shards"] == 1
    (folder / name).write_text('{"quantization": {"quant_algo": "FP8"}}')
    assert refusal(folder) == "quantised_model"


@pytest.mark.parametrize(
    "added",
    [
        {"weight": torch.ones(32, 32).to(torch.float8_e4m3fn)},
        {"weight": torch.ones(32, 32, dtype=torch.int8)},
        {"weight_scale": torch.ones(1)},
    ],
)
def test_quantised_weights_are_refused_when_no_file_says_so(folder, refusal, added):
    add_tensors(folder, {f"model.layers.0.self_attn.q_proj.{n}": t for n, t in added.items()})
    assert refusal(folder) == "quantised_model"


def test_gguf_weights_are_sent_to_the_server_program(tmp_path):
    (tmp_path / "model.gguf").touch()
    with pytest.raises(BadInput) as caught:
        check(tmp_path)
    assert caught.value.reason == "not_a_model" and "stock:server" in caught.value.advice
