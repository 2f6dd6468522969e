from timing import ANSWER, IN_FLIGHT, URL, report

import evalkit as ek

lab = ek.Lab("lab")
lab.add_endpoint("stand-in", URL, price=ek.Price(input=1, output=2))


def evaluate(questions):
    dataset = lab.add_dataset("capitals", [{"input": question, "expected": ANSWER} for question in questions])
    candidate = ek.Candidate("m@stand-in", max_tokens=16)
    run = lab.run(dataset, candidate, graders=ek.Exact(), budget=100, concurrency=IN_FLIGHT)
    return run.scores["passed"][0]


report(evaluate)
