"""Prints the seconds that a judged run takes with default settings, and the cases that passed."""

import sys
import time

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import model_graded_qa

URL, CASES = sys.argv[1], int(sys.argv[2])


def evaluate(cases, *names):
    model, judge = (get_model(f"openai-api/standin/{name}", base_url=URL, api_key="none") for name in names)
    dataset = [Sample(f"Question {n}", target="Paris") for n in range(cases)]
    task = inspect_ai.Task(dataset=dataset, scorer=model_graded_qa(model=judge))
    [log] = inspect_ai.eval(task, model, display="none")
    return log.results.scores[0].metrics["accuracy"].value * log.results.completed_samples


evaluate(8, "warm-up", "warm-up-judge")
start = time.perf_counter()
passed = evaluate(CASES, "m", "judge")
print(time.perf_counter() - start, passed)
