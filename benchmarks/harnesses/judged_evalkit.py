"""Prints the seconds that a judged run takes with default settings, and the cases that passed."""

import sys
import time

import evalkit as ek

URL, CASES, TIMEOUT = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])

lab = ek.Lab("lab")
lab.add_endpoint("stand-in", URL, price=ek.Price(input=1, output=2), timeout=TIMEOUT)


def evaluate(cases, model, judge):
    dataset = lab.add_dataset("capitals", [{"input": f"Question {n}", "expected": "Paris"} for n in range(cases)])
    run = lab.run(dataset, f"{model}@stand-in", graders=ek.Judge(f"{judge}@stand-in", "Is it right?"), budget=100)
    return run.scores["passed"][0]


evaluate(8, "warm-up", "warm-up-judge")
start = time.perf_counter()
passed = evaluate(CASES, "m", "judge")
print(time.perf_counter() - start, passed)
