"""Prints the seconds that a judged run takes with default settings, and the cases that passed."""

import sys
import time

import evalkit as ek

URL, CASES, TIMEOUT = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])

lab = ek.Lab("lab")
lab.add_endpoint("stand-in", URL, price=ek.Price(input=1, output=2), timeout=TIMEOUT)
start = time.perf_counter()
dataset = lab.add_dataset("capitals", [{"input": f"Question {number}", "expected": "Paris"} for number in range(CASES)])
run = lab.run(dataset, "m@stand-in", graders=ek.Judge("judge@stand-in", "Is it right?"), budget=100, progress=False)
passed = run.scores["passed"][0]
print(time.perf_counter() - start, passed)
