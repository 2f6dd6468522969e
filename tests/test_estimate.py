"""The estimate agrees with what the run then does."""

import asyncio

import pytest
from provider import completion

import evalkit as ek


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
