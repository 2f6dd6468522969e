import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import exact
from timing import ANSWER, IN_FLIGHT, URL, report


def evaluate(questions):
    task = inspect_ai.Task(dataset=[Sample(question, target=ANSWER) for question in questions], scorer=exact())
    [log] = inspect_ai.eval(
        task,
        model="openai-api/standin/m",
        model_base_url=URL,
        model_args={"api_key": "none"},
        max_connections=IN_FLIGHT,
        max_tokens=16,
        display="none",
    )
    return log.results.scores[0].metrics["mean"].value * log.results.completed_samples


report(evaluate)
