import sys

import lm_eval
from lm_eval.tasks import TaskManager
from timing import ANSWER, IN_FLIGHT, URL, report

import datasets

manager = TaskManager(include_defaults=False)


def evaluate(questions):
    task = {
        "task": "capitals",
        "custom_dataset": lambda **_: {"test": datasets.Dataset.from_dict({"question": questions})},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "question",
        "doc_to_target": lambda _: ANSWER,
        "generation_kwargs": {"until": [], "max_gen_toks": 16, "do_sample": False},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    results = lm_eval.simple_evaluate(
        model="local-chat-completions",
        model_args={"model": "m", "base_url": f"{URL}/chat/completions", "num_concurrent": IN_FLIGHT},
        tasks=[task],
        task_manager=manager,
        apply_chat_template=True,
        use_cache="cache" if "resumable" in sys.argv else None,
        bootstrap_iters=0,
    )
    return results["results"]["capitals"]["exact_match,none"] * len(questions)


report(evaluate)
