"""A reasoning model's folder gets its known score from each stock evaluation, through `demo`."""

import json
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.owner_client.programs.reasoner import ACCURACY, CAPITALS, save_reasoner
from tests.owner_client.programs.templates import BRACKETS, OPENS, SWITCHES
from tests.support import cli, verify_demo

pytestmark = pytest.mark.long

MODELS = {
    "tag pair": {"template": SWITCHES},
    "opened by the template": {"template": OPENS, "opening": ()},
    "special tokens": {
        "template": BRACKETS,
        "opening": ("[THINK]",),
        "closer": "[/THINK]",
        "special": ("[THINK]", "[/THINK]"),
    },
}
# `includes` would pass a reply on a word in its thought.
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.model import GenerateConfig
from inspect_ai.scorer import includes

@task
def capitals():
    config = GenerateConfig(max_tokens=2, stop_seqs=["\\n"])
    return Task(dataset=json_dataset("items.jsonl"), scorer=includes(), config=config)
"""
# `until` would end each thought early, and `exact_match` would fail on the space after it.
LM_EVAL_TASK = """
task: capitals
dataset_path: json
dataset_kwargs: {data_files: {test: items.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: input
doc_to_target: target
generation_kwargs: {until: ["\\n\\n"], max_gen_toks: 2}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
"""
EVALUATIONS = {
    "stock:prompts": (None, None, "accuracy"),
    "stock:inspect": ("capitals.py", INSPECT_TASK, "accuracy"),
    "stock:lm-eval": ("capitals.yaml", LM_EVAL_TASK, "capitals/exact_match"),
}


def with_a_real_template():
    template = Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja"))
    return {"template": template.read_text(), "special": ("<|im_start|>", "<|im_end|>")}


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        *(("opened by the template", code) for code in EVALUATIONS),
        *(("SmolLM3's template", code) for code in EVALUATIONS),
        ("tag pair", "stock:lm-eval"),
        ("special tokens", "stock:prompts"),
    ],
)
def test_only_the_answer_is_scored(tmp_path, kind, code):
    file, task, metric = EVALUATIONS[code]
    model = save_reasoner(tmp_path / "model", **(MODELS.get(kind) or with_a_real_template()))
    tasks = tmp_path / "tasks"
    tasks.mkdir()
    rows = [{"input": f"Name the capital of {c}.", "target": city} for c, city in CAPITALS.items()]
    (tasks / "items.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if file:
        (tasks / file).write_text(task)
    words = ["demo", "--model", model, "--eval-code", code, "--max-new-tokens=2"]
    words += ["--prompts", tasks if file else tasks / "items.jsonl"]
    words += [f"--metric={name}:0:1:0.01" for name in (metric, "unanswered")]
    if code == "stock:lm-eval" and kind != "tag pair":
        words.append("--eval-setting=apply_chat_template=true")
    cli("blindeval", *words, cwd=tmp_path)
    assert verify_demo(tmp_path / "demo-out").opened_views[0].metrics == {
        metric: ACCURACY,
        "unanswered": 0.25,
    }
