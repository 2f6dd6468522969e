"""The job that every harness does: ask one short question a case, and check the answer exactly."""

import sys
import time

URL, CASES, IN_FLIGHT = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
ANSWER = "Paris"


def questions(count):
    return [f"Question {number} of {count}: what is the capital of France?" for number in range(count)]


def report(evaluate):
    """Prints cases a second. `evaluate` takes questions and counts the passes; a first call warms its imports."""
    evaluate(questions(8))
    asked, start = questions(CASES), time.perf_counter()
    passed = evaluate(asked)
    seconds = time.perf_counter() - start
    assert round(passed) == CASES, f"{passed} of {CASES} passed"
    print(CASES / seconds)
