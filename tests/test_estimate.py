"""The estimate agrees with what the run then does."""

import asyncio

import pytest
from provider import completion

import evalkit as ek

JUDGE = ek.Judge("judge@paid", "Good?")


def cases(numbers, **columns):
    return [{"input": f"Question {number}", "expected": "4"} | columns for number in numbers]


@pytest.fixture
def judged(served, provider):
    """Its judge bills a token for every four bytes."""
    provider.models["judge"] = lambda seen: completion('{"score": 1}', input_tokens=len(seen.prompt) // 4)
    return served


@pytest.mark.parametrize(
    ("earlier", "now", "options", "requests"),
    [
        ([(cases(range(8)), {})], cases(range(10, -1, -1)), {}, 6),
        ([(cases(range(8)), {})], cases(range(8), tags=["new"]), {}, 0),
        ([(cases(range(8)), {})], cases(range(8), expected="5"), {}, 8),
        ([(cases(range(8)), {})], cases(range(8)), {"graders": ek.Judge("judge@paid", "Kind?")}, 8),
        ([(cases(range(4)), {}), (cases(range(4, 8)), {})], cases(range(9)), {}, 2),
        ([(cases(range(8)), {"limit": 2, "repeats": 3})], cases(range(8)), {}, 12),
        ([(cases(range(20)), {"limit": 4})], cases(range(20)), {"limit": 4, "seed": 1}, 8),
    ],
    ids=["more", "tagged", "references", "rubric", "two runs", "repeats", "other cases"],
)
def test_what_reuse_will_supply_is_left_out(judged, earlier, now, options, requests):
    def run(rows, **options):
        return judged.run(judged.add_dataset("cases", rows), "echo@paid", **{"graders": JUDGE, "budget": 1} | options)

    last = run(now, reuse=[run(rows, **theirs) for rows, theirs in earlier], **options)
    assert last.estimate.table["requests"].sum() == len(last.requests) == requests


def test_a_judge_is_priced_for_the_data_that_its_rubric_reads(judged, numbers):
    def app(case):
        return ek.Output("4", data={"context": "word " * 8000, "unread": "word " * 20_000})

    dataset, grounded = numbers(5), ek.Judge("judge@paid", "Is it in {data.context}?")
    first, second = (judged.run(dataset, app, graders=grounded, budget=10) for _ in range(2))
    assert first.estimate.guessed == ["app", "judge@paid"] and first.estimate.open_ended
    assert second.estimate.expected == pytest.approx(second.spent, rel=0.05) and not second.estimate.guessed
    recorded = ek.Recorded(second.outputs[["case_id", "output"]].assign(data=[app(None).data] * 5))
    assert judged.estimate(dataset, recorded, graders=grounded).expected == pytest.approx(second.spent, rel=0.05)
    assert judged.estimate(dataset, app, graders=JUDGE).expected < second.spent / 10


def test_a_small_budget_finishes_cases_before_it_begins_others(served, provider, numbers):
    def writes(text):
        async def model(seen):
            await asyncio.sleep(0.002)
            return completion(text, input_tokens=len(seen.prompt) // 4, output_tokens=100)

        return model

    provider.models |= {"m": writes("4"), "judge": writes('{"score": 1}')}
    served.add_endpoint("dear", provider.url, price=ek.Price(15, 75))
    judge = ek.Judge("judge@dear", "Good?")
    served.run(numbers(1, "pilot"), "m@dear", graders=judge, budget=1)
    run = served.run(numbers(60), "m@dear", graders=judge, budget=0.25)
    assert run.scores["scored"][0] == pytest.approx(run.estimate.cases_affordable, abs=2)
    assert run.estimate.cases_affordable > 10
