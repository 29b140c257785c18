"""`python score.py URL MODEL` runs the task in capitals.yaml against a server, and prints its score for tuner."""

import json
import os
import sys

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"  # the task is local

import lm_eval
from lm_eval.tasks import TaskManager

url, model = sys.argv[1:]
results = lm_eval.simple_evaluate(
    model="local-chat-completions",
    model_args={"base_url": f"{url}/v1/chat/completions", "model": model},
    tasks=["capitals"],
    task_manager=TaskManager(include_path=".", include_defaults=False),
    apply_chat_template=True,
    bootstrap_iters=0,
)
print(json.dumps({"score": results["results"]["capitals"]["exact_match,capital"]}))
