"""lm-evaluation-harness's own `hf` back end, on the same prompts and with the same decoding.

It prints the replies as JSON.
"""

import json
import sys

import lm_eval
from lm_eval.tasks import TaskManager


def main(weights: str, prompts: str, max_new_tokens: str, batch_size: str) -> None:
    last_number = {"function": "regex", "group_select": -1, "regex_pattern": r"(-?[0-9][0-9,]*)"}
    task = {
        "task": "questions",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": prompts}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "question",
        "doc_to_target": "{{answer.split('#### ')[-1]}}",
        "generation_kwargs": {"until": [], "do_sample": False, "max_gen_toks": int(max_new_tokens)},
        "filter_list": [{"name": "number", "filter": [last_number, {"function": "take_first"}]}],
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    results = lm_eval.simple_evaluate(
        model="hf",
        model_args={"pretrained": weights, "dtype": "float32"},
        tasks=[task],
        # Spared the indexing of its thousands of built-in tasks, and its bootstrap.
        task_manager=TaskManager(include_defaults=False),
        bootstrap_iters=0,
        batch_size=int(batch_size),
        device="cpu",
        apply_chat_template=True,
    )
    replies = [sample["resps"][0][0].strip() for sample in results["samples"]["questions"]]
    print(json.dumps({"replies": replies}))


if __name__ == "__main__":
    main(*sys.argv[1:])
